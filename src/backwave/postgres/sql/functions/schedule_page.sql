CREATE OR REPLACE FUNCTION backwave.schedule_page(p_after text, p_limit integer) RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN backwave.schedule_rows(ARRAY(
        SELECT s FROM backwave.schedules s WHERE name > p_after ORDER BY name LIMIT p_limit
    ));
END $$;
