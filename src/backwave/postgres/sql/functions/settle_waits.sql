-- Wakes the jobs whose waits are over, and cancels the children of those that were cancelled.
-- Returns whether any was dealt with.
CREATE OR REPLACE FUNCTION backwave.settle_waits(s backwave.stamp, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_from bigint := {unsettled_from};
    v_jobs bigint[];
    v_locked bigint[];
    v_cancelled bigint[];
    v_pinned bigint[];
    v_children bigint[];
    v_later bigint[];
BEGIN
    WITH taken AS (
        DELETE FROM backwave.unsettled_waits WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM backwave.unsettled_waits WHERE xid >= v_from
            ORDER BY xid, id LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING job_id
    )
    SELECT array_agg(DISTINCT job_id) INTO v_jobs FROM taken;
    IF v_jobs IS NULL THEN
        RETURN false;
    END IF;
    -- A running job needs no lock. Whatever is suspending it now will leave a row of its own here.
    v_locked := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (v_jobs) AND worker IS NULL
        ORDER BY id FOR UPDATE SKIP LOCKED
    );
    PERFORM backwave.wake(s, v_locked);

    v_cancelled := ARRAY(
        SELECT id FROM backwave.finished
        WHERE id = ANY (v_jobs) AND CASE WHEN state = 'cancelled' THEN true END
    );
    -- The lock makes a retry come wholly before this, or after, when it finds the children cancelled.
    v_pinned := ARRAY(
        SELECT id FROM backwave.finished WHERE id = ANY (v_cancelled) FOR KEY SHARE SKIP LOCKED
    );
    v_children := ARRAY(
        SELECT id FROM backwave.live WHERE spawner = ANY (v_pinned) AND NOT cancel_requested
        LIMIT p_limit FOR UPDATE SKIP LOCKED
    );
    IF v_children <> '{}' THEN
        PERFORM backwave.cancel(s, v_children);
    END IF;

    v_later := ARRAY(
        SELECT id FROM backwave.live
        WHERE id = ANY (v_jobs) AND worker IS NULL AND NOT backwave.has(v_locked, id)
        UNION ALL
        SELECT job FROM unnest(v_cancelled) job
        WHERE (SELECT true FROM backwave.live WHERE spawner = job AND NOT cancel_requested LIMIT 1)
    );
    INSERT INTO backwave.unsettled_waits (job_id) SELECT unnest(v_later);
    RETURN cardinality(v_later) < cardinality(v_jobs) OR v_children <> '{}';
END $$;
