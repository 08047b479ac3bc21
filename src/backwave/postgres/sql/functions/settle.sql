-- Works off up to about `p_limit` edges, waits and order keys, and some repeats.
-- Returns a `Settled`, as JSON.
CREATE OR REPLACE FUNCTION backwave.settle(s backwave.stamp, p_limit integer) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_left integer := p_limit;
    v_after bigint[] := ARRAY[{unsettled_from}, 0];
    v_parents bigint[];
    v_children bigint[];
    v_later bigint[];
    v_progressed boolean := false;
BEGIN
    -- A cancelled child leaves edges of its own, so a cascade goes down one level each round.
    WHILE v_left > 0 LOOP
        WITH taken AS (
            DELETE FROM backwave.unsettled_edges WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM backwave.unsettled_edges WHERE (xid, id) > (v_after[1], v_after[2])
                ORDER BY xid, id LIMIT v_left FOR UPDATE SKIP LOCKED
            ))
            RETURNING *
        )
        SELECT array_agg(parent), array_agg(child), max(ARRAY[xid, id])
        INTO v_parents, v_children, v_after FROM (SELECT * FROM taken ORDER BY id) in_order;
        EXIT WHEN v_parents IS NULL;

        v_later := backwave.settle_edges(s, v_parents, v_children);
        v_progressed := v_progressed OR cardinality(v_later) < cardinality(v_parents);
        IF v_later <> '{}' THEN
            INSERT INTO backwave.unsettled_edges (parent, child)
            SELECT v_parents[n], v_children[n] FROM unnest(v_later) n;
            EXIT;
        END IF;
        v_left := v_left - greatest(cardinality(v_parents), 10);
    END LOOP;
    v_progressed := backwave.settle_repeats(s) OR v_progressed;
    v_progressed := backwave.settle_waits(s, p_limit) OR v_progressed;
    v_progressed := backwave.settle_orders(s, p_limit) OR v_progressed;
    RETURN json_build_object('progressed', v_progressed, 'remaining', backwave.unsettled());
END $$;
