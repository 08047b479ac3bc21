-- Returns the ids of the jobs whose outcomes did not land, and whether one that waited became due.
-- `p_groups` is a JSON array of outcomes that share a state and a cause: {state, cause, spent, ids,
-- attempts, notes, directly}, with the ids sorted and both lists written as array literals. A worker
-- of 0.1 leaves out the last, as it learns of freed jobs only from `settle`.
CREATE OR REPLACE FUNCTION backwave.write_outcomes(
    s backwave.stamp, p_worker text, p_groups jsonb, OUT stale bigint[], OUT freed boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    g record;
    v_moved bigint[];
    finished record;
BEGIN
    stale := '{}';
    freed := false;
    FOR g IN
        SELECT * FROM jsonb_to_recordset(p_groups) AS outcomes (
            state backwave.job_state, cause text, spent integer,
            ids bigint[], attempts integer[], notes jsonb, directly boolean
        )
    LOOP
        IF g.state = 'pending' THEN
            v_moved := backwave.put_back(
                s, g.ids, p_worker, g.attempts, g.cause, g.spent, g.notes, NULL
            );
        ELSE
            finished := backwave.finish(
                s, g.ids, p_worker, g.attempts, g.state, g.cause, g.spent, g.notes, NULL, g.directly IS TRUE
            );
            v_moved := finished.moved;
            freed := freed OR finished.freed;
        END IF;
        IF cardinality(v_moved) < cardinality(g.ids) THEN
            stale := stale || ARRAY(SELECT unnest(g.ids) EXCEPT SELECT unnest(v_moved));
        END IF;
    END LOOP;
END $$;
