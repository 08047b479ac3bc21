-- A job's checkpoints, oldest first, as `CheckpointRow`s: all, with large values left out, or the one
-- with a key. A wait for a signal has that signal's value and instant.
CREATE OR REPLACE FUNCTION backwave.checkpoint_rows(p_job bigint, p_key text) RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_array(
            id, key, kind, state, c.at, attempt, deadline, children,
            CASE WHEN p_key IS NOT NULL OR octet_length(coalesce(c.value, signal.value)) <= 2000
                THEN coalesce(c.value, signal.value)
            END,
            signal.at
        ) ORDER BY id), '[]')
        FROM (
            SELECT * FROM backwave.checkpoints WHERE job_id = p_job AND p_key IS NULL
            UNION ALL
            SELECT * FROM backwave.checkpoints WHERE job_id = p_job AND key = p_key
        ) c LEFT JOIN LATERAL (
            SELECT at, value FROM backwave.signals
            WHERE c.kind = 'receive' AND job_id = p_job AND name = c.key LIMIT 1
        ) signal ON true
    );
END $$;
