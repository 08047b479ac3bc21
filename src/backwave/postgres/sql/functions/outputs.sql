-- Maps each of the jobs that has succeeded to [its wire name, its output].
CREATE OR REPLACE FUNCTION backwave.outputs(p_ids bigint[]) RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN (
        SELECT coalesce(
            json_object_agg(id, json_build_array(name, output)) FILTER (WHERE state = 'succeeded'),
            '{}'
        )
        FROM backwave.finished WHERE id = ANY (p_ids)
    );
END $$;
