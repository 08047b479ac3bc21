-- Deletes lapsed idempotency keys, old spends, dead workers and old minutes, and folds the tallies.
-- Returns whether there is more to do.
CREATE OR REPLACE FUNCTION backwave.tidy(s backwave.stamp, p_minutes_before bigint, p_limit integer)
RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_keys integer;
    v_spends integer;
    v_tallies backwave.tallies[];
BEGIN
    v_keys := backwave.sweep(s, 'keys', jsonb_build_object('keys', s.now), p_limit);

    DELETE FROM backwave.spends WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM backwave.spends WHERE kept_until <= s.now
        ORDER BY kept_until LIMIT p_limit FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS v_spends = ROW_COUNT;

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
    RETURN (greatest(v_keys, v_spends, cardinality(v_tallies)) = p_limit)::text;
END $$;
