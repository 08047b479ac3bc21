-- `p_steps` is a JSON array of [job, attempt, worker, key, value]. Returns the positions of those whose
-- attempts no longer hold their leases.
-- The lock keeps the reaper and claims away until the commit, but lets heartbeats pass. An update of
-- the job's row would not, so `put_back` is what marks the job as durable.
CREATE OR REPLACE FUNCTION backwave.save_checkpoints(s backwave.stamp, p_steps jsonb) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
AS $$
DECLARE
    v_stale bigint[];
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN 'isolation';
    END IF;
    WITH steps AS MATERIALIZED (
        SELECT step.*, (
            SELECT true FROM backwave.live l
            WHERE l.id = job_id AND l.attempt = step.attempt AND l.worker = step.worker
                AND lease_expires > s.now
            FOR KEY SHARE
        ) AS is_held
        FROM (
            SELECT
                n, (part ->> 0)::bigint AS job_id, (part ->> 1)::integer AS attempt,
                part ->> 2 AS worker, part ->> 3 AS key, part ->> 4 AS value
            FROM jsonb_array_elements(p_steps) WITH ORDINALITY parts (part, n) OFFSET 0
        ) step
    ), saved AS (
        INSERT INTO backwave.checkpoints (job_id, at, attempt, key, kind, state, value)
        SELECT job_id, s.now, attempt, key, 'step', 'done', value FROM steps WHERE is_held
        ON CONFLICT DO NOTHING
    )
    SELECT array_agg(n - 1) INTO v_stale FROM steps WHERE is_held IS NULL;
    RETURN to_json(coalesce(v_stale, '{}'));
END $$;
