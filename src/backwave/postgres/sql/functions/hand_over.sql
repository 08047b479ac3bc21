-- Gives the order key of each of these finished holders to its oldest job, if that is free to take
-- it now. Returns the ids of those that gave theirs, and the queues of the jobs that are now due.
-- A key's row in `order_holders` stays, and its search starts from the holder's `order_floor`, so
-- neither meets the dead rows of the key's earlier jobs.
CREATE OR REPLACE FUNCTION backwave.hand_over(
    s backwave.stamp, p_ends backwave.order_end[], OUT givers bigint[], OUT due text[]
)
LANGUAGE plpgsql AS $$
DECLARE
    v_visible bigint := backwave.visible_ids();
    -- A job that an operator has retried may lie below any floor.
    v_retried text[] := ARRAY(
        SELECT queue FROM (SELECT DISTINCT queue FROM unnest(p_ends)) queues WHERE (
            SELECT true FROM backwave.live WHERE hold = 'retried' AND queue = queues.queue
            ORDER BY due_at LIMIT 1
        )
    );
    v_rows tid[];
    v_heads bigint[];
    v_givers bigint[];
    v_floors bigint[];
BEGIN
    SELECT array_agg(row_id), array_agg(id), array_agg(giver), array_agg(least(id, greatest(floor, v_visible)))
    INTO v_rows, v_heads, v_givers, v_floors
    FROM (
        SELECT head.row_id, head.id, e.id AS giver, e.floor FROM (
            SELECT id, queue, order_key,
                CASE WHEN queue = ANY (v_retried) THEN 0 ELSE coalesce(order_floor, 0) END AS floor
            FROM unnest(p_ends) WHERE is_holder
        ) e, LATERAL (
            SELECT ctid AS row_id, id, stage FROM backwave.live
            WHERE queue = e.queue AND order_key = e.order_key AND id + 0 > e.floor
            ORDER BY id + 0 LIMIT 1
        ) head
        WHERE head.stage = 'behind' ORDER BY head.id
    ) heads;

    WITH readied AS (
        UPDATE backwave.live SET
            stage = 'ready', hold = NULL, readied = {xid},
            order_floor = v_floors[width_bucket(id, v_heads)]
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM backwave.live WHERE ctid = ANY (v_rows) FOR UPDATE SKIP LOCKED))
        RETURNING id, queue, due_at
    )
    SELECT
        ARRAY(SELECT v_givers[width_bucket(id, v_heads)] FROM readied ORDER BY 1),
        ARRAY(SELECT DISTINCT queue FROM readied WHERE due_at <= s.now)
    INTO givers, due;

    -- The row names only the first holder. Without a name, readers look for the holder in `live`.
    UPDATE backwave.order_holders SET job_id = NULL WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM backwave.order_holders WHERE queue = e.queue AND order_key = e.order_key)
        FROM unnest(p_ends) e WHERE order_floor IS NULL AND backwave.has(givers, id)
    ));
END $$;
