-- Returns [the run-time schedules that are due, when the next of the others is], leaving out
-- those that a worker of version `p_schema` would fire wrongly.
CREATE OR REPLACE FUNCTION backwave.due_added_schedules(p_now bigint, p_limit integer, p_schema integer)
RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN json_build_array(
        backwave.schedule_rows(ARRAY(
            SELECT s FROM backwave.schedules s
            WHERE (NOT in_code OR starts_with(definition, '{"added": true'))
                AND (NOT in_code OR p_schema > 1) AND next_at <= p_now
            ORDER BY next_at, name LIMIT p_limit
        )),
        (
            SELECT next_at FROM backwave.schedules
            WHERE (NOT in_code OR starts_with(definition, '{"added": true'))
                AND (NOT in_code OR p_schema > 1) AND next_at > p_now
            ORDER BY next_at LIMIT 1
        )
    );
END $$;
