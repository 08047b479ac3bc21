-- The earliest due time in a span among the ready jobs of a queue that `c` may run.
CREATE OR REPLACE FUNCTION backwave.first_due(
    c backwave.claimer, p_queue text, p_after bigint, p_until bigint, p_has_ranked boolean
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    v_first bigint := (
        SELECT due_at FROM backwave.live
        WHERE {is_plain} AND queue = p_queue AND due_at > p_after AND due_at <= p_until AND {may_run}
        ORDER BY {oldest_first} LIMIT 1
    );
    v_priority smallint := 101;
BEGIN
    WHILE p_has_ranked LOOP
        v_priority := backwave.next_priority(p_queue, v_priority);
        EXIT WHEN v_priority IS NULL;
        SELECT least(v_first, min(head.due_at)) INTO v_first
        FROM unnest(backwave.budget_sets(p_queue, v_priority)) budget_set,
            unnest('{t,f}'::boolean[]) keyless,
            LATERAL (
                SELECT due_at FROM backwave.live
                WHERE {is_ranked} AND queue = p_queue AND priority = v_priority
                    AND budgets = budget_set AND (limit_key IS NULL) = keyless
                    AND due_at > p_after AND due_at <= p_until AND {may_run}
                ORDER BY {oldest_first} LIMIT 1
            ) head;
    END LOOP;
    RETURN v_first;
END $$;
