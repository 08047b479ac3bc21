-- Cancels the waiting jobs, and flags the running ones for their workers.
-- Returns [the jobs that were cancelled or flagged, the jobs that were locked].
CREATE OR REPLACE FUNCTION backwave.cancel(s backwave.stamp, p_ids bigint[]) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    -- A running job needs only the lock that its checkpoints let through.
    v_locked bigint[] := ARRAY(
        SELECT * FROM (
            SELECT id FROM backwave.live WHERE id = ANY (p_ids) AND worker IS NULL
            FOR UPDATE SKIP LOCKED
        ) waiting
        UNION
        SELECT * FROM (
            SELECT id FROM backwave.live WHERE id = ANY (p_ids) AND worker IS NOT NULL
            FOR NO KEY UPDATE SKIP LOCKED
        ) running
        ORDER BY id
    );
BEGIN
    UPDATE backwave.live SET cancel_requested = true WHERE id = ANY (v_locked) AND worker IS NOT NULL;
    PERFORM backwave.finish(
        s, ARRAY(SELECT id FROM backwave.live WHERE id = ANY (v_locked) AND worker IS NULL),
        NULL, NULL, 'cancelled', 'operator', 0, NULL, NULL, false
    );
    RETURN json_build_array(v_locked, ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) AND NOT backwave.has(v_locked, id)
    ));
END $$;
