-- The earliest due time in a span among a queue's ready jobs: of these names, or with null of any.
CREATE OR REPLACE FUNCTION backwave.first_due(
    p_queue text, p_after bigint, p_until bigint, p_names text[]
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    v_first bigint;
    v_priority smallint := 101;
    v_floor smallint;
BEGIN
    LOOP
        v_floor := CASE WHEN v_priority > 0 THEN 0 ELSE -101 END;
        v_priority := coalesce((
            SELECT priority FROM backwave.live
            WHERE stage = 'ready' AND queue = p_queue AND priority < v_priority AND priority > v_floor
            ORDER BY {claim_order} LIMIT 1
        ), v_floor);
        EXIT WHEN v_priority = -101;
        v_first := least(v_first, (
            SELECT due_at FROM backwave.live
            WHERE stage = 'ready' AND queue = p_queue AND priority = v_priority
                AND due_at > p_after AND due_at <= p_until
                AND (p_names IS NULL OR name = ANY (p_names))
            ORDER BY {claim_order} LIMIT 1
        ));
    END LOOP;
    RETURN v_first;
END $$;
