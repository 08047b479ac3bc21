-- Deletes up to `p_limit` jobs that finished in `p_state` by `p_before`, and returns how many.
CREATE OR REPLACE FUNCTION backwave.purge(
    s backwave.stamp, p_state backwave.job_state, p_before bigint, p_limit integer
) RETURNS integer
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_ids bigint[];
BEGIN
    v_ids := ARRAY(
        SELECT id FROM backwave.finished f
        WHERE state = p_state AND finished_at <= p_before AND (
            SELECT true FROM backwave.edges e
            WHERE parent = f.id AND (SELECT true FROM backwave.live WHERE id = e.child) LIMIT 1
        ) IS NULL
        ORDER BY finished_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    );
    IF v_ids = '{}' THEN
        RETURN 0;
    END IF;
    -- A child's open enqueue holds its parent's anchor. One that committed since the statement
    -- above began is seen by the next.
    v_ids := ARRAY(SELECT id FROM backwave.jobs WHERE id = ANY (v_ids) FOR UPDATE SKIP LOCKED);
    v_ids := ARRAY(
        SELECT unnest(v_ids)
        EXCEPT
        SELECT parent FROM backwave.edges e
        WHERE parent = ANY (v_ids) AND (SELECT true FROM backwave.live WHERE id = e.child)
    );

    WITH gone AS (
        DELETE FROM backwave.finished WHERE id = ANY (v_ids) RETURNING name, queue
    ), anchors AS (
        DELETE FROM backwave.jobs WHERE id = ANY (v_ids) RETURNING id, tags
    ), untagged AS (
        DELETE FROM backwave.tags WHERE ctid = ANY (ARRAY(
            SELECT (SELECT t.ctid FROM backwave.tags t WHERE t.tag = a.tag AND t.job_id = a.id)
            FROM (SELECT id, unnest(tags) AS tag FROM anchors WHERE tags IS NOT NULL) a
        ))
    ), unlinked AS (
        DELETE FROM backwave.edges WHERE parent = ANY (v_ids)
    )
    INSERT INTO backwave.tallies (at, name, queue, state, jobs)
    SELECT s.now, name, queue, p_state, -count(*) FROM gone GROUP BY name, queue;
    RETURN cardinality(v_ids);
END $$;
