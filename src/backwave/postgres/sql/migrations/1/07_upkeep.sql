-- Deletes up to `p_limit` jobs that finished in `p_state` by `p_before`, and returns how many.
CREATE FUNCTION backwave.purge(
    s backwave.stamp, p_state backwave.job_state, p_before bigint, p_limit integer
) RETURNS integer
LANGUAGE plpgsql AS $$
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

-- Deletes lapsed idempotency keys, dead workers and old minutes, and folds the tallies.
-- Returns whether there is more to do.
CREATE FUNCTION backwave.tidy(s backwave.stamp, p_minutes_before bigint, p_limit integer)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_keys integer;
    v_tallies backwave.tallies[];
BEGIN
    DELETE FROM backwave.keys WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM backwave.keys k
        WHERE expires_at <= s.now
            AND (SELECT true FROM backwave.live WHERE id = ANY (k.job_ids) LIMIT 1) IS NULL
        ORDER BY expires_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS v_keys = ROW_COUNT;

    DELETE FROM backwave.workers WHERE id = ANY (ARRAY(
        SELECT id FROM backwave.workers WHERE expires_at <= s.now ORDER BY id FOR UPDATE SKIP LOCKED
    ));

    WITH taken AS (
        DELETE FROM backwave.tallies t WHERE id = ANY (ARRAY(
            SELECT id FROM backwave.tallies ORDER BY id LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING t
    )
    SELECT array_agg(t) INTO v_tallies FROM taken;
    IF v_tallies IS NOT NULL THEN
        -- Sorted, so that two workers that fold at once cannot deadlock.
        INSERT INTO backwave.totals AS old
        SELECT name, queue, state, sum(jobs) FROM unnest(v_tallies) WHERE jobs <> 0
        GROUP BY name, queue, state ORDER BY name, queue, state
        ON CONFLICT (name, queue, state) DO UPDATE SET jobs = old.jobs + excluded.jobs;

        INSERT INTO backwave.minutes AS old
        SELECT
            at - at % 60000000 AS minute, queue,
            sum(CASE state WHEN 'succeeded' THEN jobs ELSE 0 END),
            sum(CASE state WHEN 'dead_lettered' THEN jobs ELSE 0 END),
            sum(CASE state WHEN 'cancelled' THEN jobs ELSE 0 END),
            sum(attempts), sum(failures), sum(waited)
        FROM unnest(v_tallies) WHERE jobs >= 0
        GROUP BY minute, queue ORDER BY minute, queue
        ON CONFLICT (at, queue) DO UPDATE SET
            succeeded = old.succeeded + excluded.succeeded,
            dead_lettered = old.dead_lettered + excluded.dead_lettered,
            cancelled = old.cancelled + excluded.cancelled,
            attempts = old.attempts + excluded.attempts,
            failures = old.failures + excluded.failures,
            waited = old.waited + excluded.waited;
    END IF;
    DELETE FROM backwave.minutes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM backwave.minutes WHERE at < p_minutes_before
        ORDER BY at LIMIT p_limit FOR UPDATE SKIP LOCKED
    ));
    RETURN (v_keys = p_limit OR coalesce(cardinality(v_tallies), 0) = p_limit)::text;
END $$;

CREATE FUNCTION backwave.announce(p_worker text, p_expires_at bigint, p_description text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backwave.workers VALUES (p_worker, p_expires_at, p_description)
    ON CONFLICT (id) DO UPDATE SET expires_at = p_expires_at;
END $$;

CREATE FUNCTION backwave.retire(p_worker text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.workers WHERE id = p_worker;
END $$;
