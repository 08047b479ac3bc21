CREATE OR REPLACE FUNCTION backwave.delete_schedule(p_name text) RETURNS boolean
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    DELETE FROM backwave.schedules WHERE name = p_name;
    RETURN FOUND;
END $$;
