CREATE OR REPLACE FUNCTION backwave.unsubscribe(p_observer text) RETURNS boolean
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    DELETE FROM backwave.deliveries WHERE observer = p_observer;
    DELETE FROM backwave.observers WHERE name = p_observer;
    RETURN FOUND;
END $$;
