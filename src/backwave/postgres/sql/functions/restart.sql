-- Retries a failed job without the checkpoint `p_key`, those after it, and the signals that they
-- received. If the job cannot be retried, it keeps them. Returns what `retry` does.
CREATE OR REPLACE FUNCTION backwave.restart(s backwave.stamp, p_job bigint, p_key text) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_retried text;
BEGIN
    WITH dropped AS (
        DELETE FROM backwave.checkpoints WHERE job_id = p_job
            AND id >= (SELECT id FROM backwave.checkpoints WHERE job_id = p_job AND key = p_key)
            AND (SELECT true FROM backwave.finished WHERE id = p_job FOR UPDATE)
        RETURNING key, kind
    )
    DELETE FROM backwave.signals
    WHERE job_id = p_job AND name = ANY (ARRAY(SELECT key FROM dropped WHERE kind = 'receive'));
    v_retried := backwave.retry(s, ARRAY[p_job]);
    IF v_retried = '[]' THEN
        RAISE USING ERRCODE = 'BW002';
    END IF;
    RETURN v_retried;
EXCEPTION WHEN SQLSTATE 'BW002' THEN
    RETURN '[]';
END $$;
