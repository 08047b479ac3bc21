-- Locks and returns the first `p_room` due jobs of a queue. It visits one priority at a time, so
-- that jobs which are not due cost nothing. Those of priority 0 are taken from after the cursor.
CREATE OR REPLACE FUNCTION backwave.ready_jobs(
    p_now bigint, p_queue text, p_room integer, p_names text[], p_suspects boolean,
    p_cursor_due bigint, p_cursor_id bigint
) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    v_rows tid[] := '{}';
    v_priority smallint := 101;
    v_floor smallint;
    v_after_due bigint;
BEGIN
    WHILE cardinality(v_rows) < p_room LOOP
        -- The search stops short of priority 0, where it would pass what the cursor skips.
        v_floor := CASE WHEN v_priority > 0 THEN 0 ELSE -101 END;
        v_priority := coalesce((
            SELECT priority FROM backwave.live
            WHERE stage = 'ready' AND queue = p_queue
                AND priority < v_priority AND priority > v_floor
            ORDER BY {claim_order} LIMIT 1
        ), v_floor);
        EXIT WHEN v_priority = -101;
        v_after_due := coalesce(CASE v_priority WHEN 0 THEN p_cursor_due END, -4611686018427387904);
        v_rows := v_rows || ARRAY(
            SELECT ctid FROM backwave.live
            WHERE stage = 'ready' AND queue = p_queue AND priority = v_priority
                AND (due_at, id) > (v_after_due, coalesce(p_cursor_id, 0)) AND due_at <= p_now
                AND name = ANY (p_names) AND (p_suspects OR NOT suspect)
            ORDER BY {claim_order} LIMIT p_room - cardinality(v_rows) FOR UPDATE SKIP LOCKED
        );
    END LOOP;
    RETURN v_rows;
END $$;
