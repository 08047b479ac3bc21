-- Gives each free order key to its oldest job. Returns whether any job became ready.
CREATE OR REPLACE FUNCTION backwave.settle_orders(s backwave.stamp, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_from bigint := {unsettled_from};
    v_heads bigint[];
    v_locked bigint[];
    v_due text[];
BEGIN
    WITH taken AS (
        DELETE FROM backwave.unsettled_orders WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM backwave.unsettled_orders WHERE xid >= v_from
            ORDER BY xid, id LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING queue, order_key
    )
    -- A holder that is seen here leaves a row of its own to settle when it finishes, and so does a
    -- head that awaits its parents when they are met.
    SELECT array_agg(head.id) INTO v_heads
    FROM (SELECT DISTINCT * FROM taken) k, LATERAL (
        SELECT id, stage FROM backwave.live
        WHERE queue = k.queue AND order_key = k.order_key AND NOT EXISTS (
            SELECT FROM backwave.order_holders WHERE queue = k.queue AND order_key = k.order_key
        )
        ORDER BY id + 0 LIMIT 1
    ) head
    WHERE head.stage = 'behind';
    IF v_heads IS NULL THEN
        RETURN false;
    END IF;

    v_locked := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (v_heads) AND stage = 'behind'
        ORDER BY id FOR UPDATE SKIP LOCKED
    );
    WITH later AS (
        INSERT INTO backwave.unsettled_orders (queue, order_key)
        SELECT queue, order_key FROM backwave.live
        WHERE id = ANY (v_heads) AND NOT backwave.has(v_locked, id)
    ), held AS (
        INSERT INTO backwave.order_holders (queue, order_key, job_id)
        SELECT queue, order_key, id FROM backwave.live WHERE id = ANY (v_locked)
        ORDER BY queue, order_key
        ON CONFLICT DO NOTHING
        RETURNING job_id
    ), readied AS (
        UPDATE backwave.live SET stage = 'ready', hold = NULL, readied = {xid}
        WHERE id = ANY (ARRAY(SELECT job_id FROM held))
        RETURNING queue, due_at
    )
    SELECT array_agg(DISTINCT queue) FILTER (WHERE due_at <= s.now) INTO v_due FROM readied;
    PERFORM backwave.hint(s, v_due);
    RETURN v_locked <> '{}';
END $$;
