-- A page of a gather's children, in the order of their calls, as `ChildRow`s. It ends early once it
-- holds a few megabytes of outputs.
CREATE OR REPLACE FUNCTION backwave.child_page(
    p_job bigint, p_gather bigint, p_after bigint, p_skip integer, p_limit integer
) RETURNS json
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_array(id, name, state, output, error)), '[]') FROM (
            SELECT j.id, j.name, f.state, f.output, f.error, sum(coalesce(octet_length(f.output), 0))
                OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
            FROM (
                SELECT id, name FROM backwave.jobs
                WHERE spawner = p_job AND gather = p_gather AND id + 0 > p_after
                ORDER BY id + 0 OFFSET p_skip LIMIT p_limit
            ) j LEFT JOIN LATERAL (SELECT * FROM backwave.finished WHERE id = j.id LIMIT 1) f ON true
        ) page
        WHERE coalesce(bytes_before, 0) < 4194304
    );
END $$;
