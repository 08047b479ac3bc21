-- `tidy`, whose arguments are fixed because workers of version 1 call it, and the old actions.
CREATE OR REPLACE FUNCTION backwave.tidy_all(
    s backwave.stamp, p_minutes_before bigint, p_limit integer, p_actions_before bigint
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_actions integer;
BEGIN
    DELETE FROM backwave.actions WHERE id = ANY (ARRAY(
        SELECT id FROM backwave.actions WHERE updated_at < p_actions_before
        ORDER BY updated_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS v_actions = ROW_COUNT;
    RETURN (backwave.tidy(s, p_minutes_before, p_limit)::boolean OR v_actions = p_limit)::text;
END $$;
