-- A locked row, such as one that `complete_in` has deleted but not yet committed, is skipped:
-- it is neither renewed nor stale. The lock of a checkpoint is weaker, and does not count.
CREATE OR REPLACE FUNCTION backwave.heartbeat(
    s backwave.stamp, p_worker text, p_ids bigint[], p_attempts integer[], p_lease bigint,
    p_progress jsonb
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_mine bigint[];
    v_free bigint[];
    v_renewed bigint[];
BEGIN
    v_free := ARRAY(
        SELECT id FROM backwave.live
        WHERE id = ANY (p_ids) AND worker = p_worker
            AND attempt = p_attempts[width_bucket(id, p_ids)]
        ORDER BY id FOR NO KEY UPDATE SKIP LOCKED
    );
    WITH renewed AS (
        UPDATE backwave.live SET
            lease_expires = s.now + p_lease,
            progress = coalesce(p_progress ->> id::text, progress)
        WHERE id = ANY (v_free) AND lease_expires > s.now
        RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO v_renewed FROM renewed;

    v_mine := v_renewed;
    IF cardinality(v_free) < cardinality(p_ids) THEN
        v_mine := v_mine || ARRAY(
            SELECT id FROM backwave.live
            WHERE id = ANY (p_ids) AND NOT backwave.has(v_free, id) AND worker = p_worker
                AND attempt = p_attempts[width_bucket(id, p_ids)]
        );
    END IF;
    RETURN json_build_object(
        'renewed', v_renewed,
        'stale', ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(v_mine)),
        'cancelled', ARRAY(SELECT id FROM backwave.live WHERE cancel_requested AND worker = p_worker)
    );
END $$;
