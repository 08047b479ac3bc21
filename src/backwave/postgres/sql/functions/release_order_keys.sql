-- Passes on the order keys of jobs that have just finished, `p_directly` or through `settle`.
-- Returns whether a job became due.
CREATE OR REPLACE FUNCTION backwave.release_order_keys(
    s backwave.stamp, p_ends backwave.order_end[], p_directly boolean
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_givers bigint[] := '{}';
    v_due text[] := '{}';
BEGIN
    IF p_directly THEN
        SELECT * INTO v_givers, v_due FROM backwave.hand_over(s, p_ends);
        PERFORM backwave.hint(s, v_due);
    END IF;
    -- Even a key with no job left is settled: one may commit before this does, and find the key held.
    IF cardinality(v_givers) < cardinality(p_ends) THEN
        DELETE FROM backwave.order_holders WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM backwave.order_holders WHERE queue = e.queue AND order_key = e.order_key)
            FROM unnest(p_ends) e WHERE is_holder AND NOT backwave.has(v_givers, id)
        ));
        INSERT INTO backwave.unsettled_orders (queue, order_key)
        SELECT DISTINCT queue, order_key FROM unnest(p_ends) WHERE NOT backwave.has(v_givers, id);
    END IF;
    RETURN v_due <> '{}';
END $$;
