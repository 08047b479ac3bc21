-- Ends up to `p_limit` expired leases and expired jobs, and returns how many. A lease's expiry
-- spends a job's last attempt only if the job may be to blame: its worker held no other, or it was
-- on its last chance.
CREATE OR REPLACE FUNCTION backwave.reap(s backwave.stamp, p_limit integer, p_detail text)
RETURNS integer
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_ids bigint[];
    v_workers text[];
    v_shared text[];
    v_dead bigint[];
    v_back bigint[];
    v_spared bigint[];
BEGIN
    SELECT array_agg(id), array_agg(DISTINCT worker) INTO v_ids, v_workers FROM (
        SELECT id, worker FROM backwave.live WHERE stage = 'leased' AND lease_expires <= s.now
        LIMIT p_limit FOR UPDATE SKIP LOCKED
    ) expired;
    IF v_ids IS NULL THEN
        RETURN backwave.cancel_expired(s, p_limit);
    END IF;

    v_shared := ARRAY(
        SELECT worker FROM backwave.live WHERE stage = 'leased' AND worker = ANY (v_workers)
        GROUP BY worker HAVING count(*) > 1
        UNION
        SELECT worker FROM backwave.crashes WHERE worker = ANY (v_workers)
        UNION
        -- These serve other shards too, where they may have held the job that is to blame.
        SELECT worker FROM unnest(v_workers) worker WHERE right(worker, 1) = '+'
    );
    SELECT
        array_agg(id) FILTER (WHERE is_last AND to_blame),
        array_agg(id) FILTER (WHERE is_last AND NOT to_blame),
        array_agg(id) FILTER (WHERE NOT is_last)
    INTO v_dead, v_spared, v_back
    FROM (
        SELECT
            id, failures + 1 >= max_attempts AND NOT cancel_requested AS is_last,
            suspect OR worker <> ALL (v_shared) AS to_blame
        FROM backwave.live WHERE id = ANY (v_ids)
    ) expired;
    IF v_dead IS NOT NULL THEN
        PERFORM backwave.finish(
            s, v_dead, NULL, NULL, 'dead_lettered', 'lease_expired', 1, NULL, p_detail, false
        );
    END IF;
    IF v_back IS NOT NULL THEN
        PERFORM backwave.put_back(s, v_back, NULL, NULL, 'lease_expired', 1, NULL, p_detail);
    END IF;
    IF v_spared IS NOT NULL THEN
        PERFORM backwave.put_back(s, v_spared, NULL, NULL, 'lease_expired', 0, NULL, p_detail);
    END IF;

    -- A worker's leases expire at different times, and the last must not seem to have been alone.
    v_workers := ARRAY(SELECT DISTINCT worker FROM backwave.live WHERE stage = 'leased');
    INSERT INTO backwave.crashes
    SELECT worker FROM unnest(v_shared) worker WHERE worker = ANY (v_workers) ORDER BY worker
    ON CONFLICT DO NOTHING;
    DELETE FROM backwave.crashes WHERE worker = ANY (ARRAY(
        SELECT worker FROM backwave.crashes WHERE worker <> ALL (v_workers)
        ORDER BY worker FOR UPDATE SKIP LOCKED
    ));
    RETURN cardinality(v_ids) + backwave.cancel_expired(s, p_limit - cardinality(v_ids));
END $$;
