-- Ends up to `p_limit` expired leases, and returns how many.
CREATE OR REPLACE FUNCTION backwave.reap(s backwave.stamp, p_limit integer, p_detail text) RETURNS integer
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_dead bigint[];
    v_back bigint[];
BEGIN
    SELECT array_agg(id) FILTER (WHERE spent), array_agg(id) FILTER (WHERE NOT spent)
    INTO v_dead, v_back
    FROM (
        SELECT id, failures + 1 >= max_attempts AND NOT cancel_requested AS spent
        FROM backwave.live WHERE stage = 'leased' AND lease_expires <= s.now
        LIMIT p_limit FOR UPDATE SKIP LOCKED
    ) expired;
    IF v_dead IS NOT NULL THEN
        PERFORM backwave.finish(
            s, v_dead, NULL, NULL, 'dead_lettered', 'lease_expired', 1, NULL, p_detail
        );
    END IF;
    IF v_back IS NOT NULL THEN
        PERFORM backwave.put_back(s, v_back, NULL, NULL, 'lease_expired', 1, NULL, p_detail);
    END IF;
    RETURN coalesce(cardinality(v_dead), 0) + coalesce(cardinality(v_back), 0);
END $$;
