-- Releases what claims leased although their replies never reached the worker.
CREATE OR REPLACE FUNCTION backwave.release_claims(s backwave.stamp, p_worker text, p_numbers bigint[])
RETURNS integer
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
BEGIN
    RETURN cardinality(backwave.put_back(s, ARRAY(
        SELECT id FROM backwave.live
        WHERE stage = 'leased' AND worker = p_worker AND claim = ANY (p_numbers)
            AND lease_expires > s.now
        FOR UPDATE SKIP LOCKED
    ), NULL, NULL, 'released', 0, NULL, NULL));
END $$;
