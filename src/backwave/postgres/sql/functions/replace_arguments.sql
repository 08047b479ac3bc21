-- Gives a waiting job, which the caller has locked, the arguments, cost, start and expiry of a later
-- enqueue with the same debounce key.
CREATE OR REPLACE FUNCTION backwave.replace_arguments(
    s backwave.stamp, g backwave.job_group, p_id bigint
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_due_at bigint;
    v_queue text;
BEGIN
    UPDATE backwave.jobs SET
        payload = g.payloads, context = g.context, trace = g.trace, cost = g.cost,
        expires_at = g.expires_at,
        debounce_until = least(debounce_until, enqueued_at + g.debounce_until - g.enqueued_at)
    WHERE id = p_id
    RETURNING least(g.due_at, debounce_until), queue INTO v_due_at, v_queue;
    UPDATE backwave.live SET
        due_at = v_due_at, expires_at = g.expires_at,
        cost = g.cost, budgets = backwave.budgets_of(g.cost), readied = {xid},
        hold = CASE WHEN hold = 'retried' THEN hold END,
        stage = CASE WHEN stage = 'parked' OR hold = 'over_budget' THEN 'ready' ELSE stage END
    WHERE id = p_id;
    IF v_due_at <= s.now THEN
        PERFORM backwave.hint(s, ARRAY[v_queue]);
    END IF;
END $$;
