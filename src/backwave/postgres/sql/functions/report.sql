-- `p_groups` is a JSON array of outcomes that share a state and a cause: {state, cause, spent, ids,
-- attempts, notes}, with the ids sorted and both lists written as array literals.
CREATE OR REPLACE FUNCTION backwave.report(s backwave.stamp, p_worker text, p_groups jsonb) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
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
    RETURN json_build_object('stale', v_stale, 'unsettled', backwave.unsettled());
END $$;
