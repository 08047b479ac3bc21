-- Retries the jobs, then, level by level, the descendants that their failure cancelled
-- and the failed children of their gathers.
-- `p_ids` is sorted. Returns the ids of all that were put back.
CREATE OR REPLACE FUNCTION backwave.retry(s backwave.stamp, p_ids bigint[]) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_level bigint[] := p_ids;
    v_all bigint[] := '{}';
    v_id bigint;
BEGIN
    WHILE v_level <> '{}' LOOP
        v_level := backwave.revive(s, v_level);
        FOREACH v_id IN ARRAY v_level LOOP
            v_all := array_append(v_all, v_id);
        END LOOP;
        v_level := ARRAY(
            SELECT id FROM backwave.finished
            WHERE id = ANY (ARRAY(SELECT child FROM backwave.edges WHERE parent = ANY (v_level)))
                AND (cause = 'parent_failed' OR backwave.has(p_ids, id))
            UNION
            SELECT child.id FROM backwave.checkpoints c, LATERAL (
                SELECT id FROM backwave.jobs j WHERE spawner = c.job_id AND gather = c.id
                    AND (SELECT state <> 'succeeded' FROM backwave.finished WHERE id = j.id)
                OFFSET 0
            ) child
            WHERE c.job_id = ANY (v_level) AND c.kind = 'gather'
        );
    END LOOP;
    RETURN to_json(v_all);
END $$;
