-- Returns the ids of the jobs whose outcomes did not land.
-- `p_groups` is a JSON array of outcomes that share a state and a cause: {state, cause, spent, ids,
-- attempts, notes}, with the ids sorted and both lists written as array literals.
CREATE OR REPLACE FUNCTION backwave.write_outcomes(s backwave.stamp, p_worker text, p_groups jsonb)
RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    g record;
    v_moved bigint[];
    v_stale bigint[] := '{}';
BEGIN
    FOR g IN
        SELECT * FROM jsonb_to_recordset(p_groups) AS outcomes (
            state backwave.job_state, cause text, spent integer,
            ids bigint[], attempts integer[], notes jsonb
        )
    LOOP
        IF g.state = 'pending' THEN
            v_moved := backwave.put_back(
                s, g.ids, p_worker, g.attempts, g.cause, g.spent, g.notes, NULL
            );
        ELSE
            v_moved := backwave.finish(
                s, g.ids, p_worker, g.attempts, g.state, g.cause, g.spent, g.notes, NULL
            );
        END IF;
        IF cardinality(v_moved) < cardinality(g.ids) THEN
            v_stale := v_stale || ARRAY(SELECT unnest(g.ids) EXCEPT SELECT unnest(v_moved));
        END IF;
    END LOOP;
    RETURN v_stale;
END $$;
