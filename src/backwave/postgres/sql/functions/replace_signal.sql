CREATE OR REPLACE FUNCTION backwave.replace_signal(p_job bigint, p_name text, p_value text) RETURNS boolean
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    UPDATE backwave.signals SET value = p_value WHERE job_id = p_job AND name = p_name;
    RETURN FOUND;
END $$;
