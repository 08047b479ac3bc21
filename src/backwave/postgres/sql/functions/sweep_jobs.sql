-- One step of `sweep` through the expired jobs of a state.
CREATE OR REPLACE FUNCTION backwave.sweep_jobs(
    s backwave.stamp, p_state backwave.job_state, p_cutoffs jsonb,
    p_after bigint[], p_until bigint[], p_limit integer,
    OUT seen integer, OUT deleted integer, OUT reached bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_ids bigint[];
BEGIN
    SELECT count(*), array_agg(id), max(ARRAY[finished_at, id]) INTO seen, v_ids, reached FROM (
        SELECT id, finished_at FROM backwave.finished
        WHERE state = p_state AND (finished_at, id + 0) > (p_after[1], p_after[2])
            AND (finished_at, id + 0) <= (p_until[1], p_until[2])
        ORDER BY finished_at, id + 0 LIMIT p_limit
    ) expired;
    deleted := 0;
    IF seen = 0 THEN
        RETURN;
    END IF;
    v_ids := backwave.purgeable(v_ids, p_state, p_cutoffs);
    IF v_ids = '{}' THEN
        RETURN;
    END IF;
    -- An operator may have retried one meanwhile, and a child's open enqueue holds its parent's
    -- anchor. One that has committed since the first look is seen by the second.
    v_ids := ARRAY(
        SELECT id FROM backwave.finished
        WHERE id = ANY (v_ids) AND CASE WHEN state = p_state THEN finished_at <= p_until[1] END
        FOR UPDATE SKIP LOCKED
    );
    v_ids := ARRAY(SELECT id FROM backwave.jobs WHERE id = ANY (v_ids) FOR UPDATE SKIP LOCKED);
    v_ids := backwave.purgeable(v_ids, p_state, p_cutoffs);

    WITH gone AS (
        DELETE FROM backwave.finished WHERE id = ANY (v_ids) RETURNING name, queue
    ), anchors AS (
        DELETE FROM backwave.jobs WHERE id = ANY (v_ids) RETURNING id, tags
    ), untagged AS (
        DELETE FROM backwave.tags WHERE ctid = ANY (ARRAY(
            SELECT (SELECT t.ctid FROM backwave.tags t WHERE t.tag = a.tag AND t.job_id = a.id)
            FROM (SELECT id, unnest(tags) AS tag FROM anchors WHERE tags IS NOT NULL) a
        ))
    ), forgotten AS (
        DELETE FROM backwave.checkpoints WHERE job_id = ANY (v_ids)
    ), unsignalled AS (
        DELETE FROM backwave.signals WHERE job_id = ANY (v_ids)
    ), unlinked AS (
        DELETE FROM backwave.edges WHERE parent = ANY (v_ids)
    )
    INSERT INTO backwave.tallies (at, name, queue, state, jobs)
    SELECT s.now, name, queue, p_state, -count(*) FROM gone GROUP BY name, queue;
    deleted := cardinality(v_ids);
END $$;
