CREATE OR REPLACE FUNCTION backwave.named_schedules(p_names text[]) RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN backwave.schedule_rows(ARRAY(
        SELECT s FROM backwave.schedules s WHERE name = ANY (p_names) ORDER BY name
    ));
END $$;
