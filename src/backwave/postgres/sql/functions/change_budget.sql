-- `p_changes` is a `BudgetChanges`.
CREATE OR REPLACE FUNCTION backwave.change_budget(s backwave.stamp, p_name text, p_changes jsonb)
RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    b backwave.budgets;
    v_queues text[];
BEGIN
    INSERT INTO backwave.budgets (name) VALUES (p_name) ON CONFLICT DO NOTHING;
    -- All of them, or two that grow at once would each leave a job aside for the other.
    PERFORM FROM backwave.budgets ORDER BY name FOR UPDATE;
    SELECT * INTO b FROM backwave.budgets WHERE name = p_name;
    IF NOT to_jsonb(b) @> (p_changes -> 'expected') THEN
        RETURN;
    END IF;
    b := jsonb_populate_record(b, p_changes);
    UPDATE backwave.budgets SET amount = b.amount, per = b.per, declared = b.declared
    WHERE name = p_name;
    DELETE FROM backwave.spends WHERE queue = '' AND key = p_name AND b.amount IS NULL;
    UPDATE backwave.spends SET kept_until = at + b.per + 60000000
    WHERE queue = '' AND key = p_name AND kept_until < at + b.per;
    PERFORM backwave.lock_all(ARRAY(
        SELECT id FROM backwave.live
        WHERE hold = 'over_budget' AND cost ? p_name AND NOT backwave.is_over_budget(cost)
    ));
    WITH back AS (
        UPDATE backwave.live SET stage = 'ready', hold = NULL
        WHERE hold = 'over_budget' AND cost ? p_name AND NOT backwave.is_over_budget(cost)
        RETURNING queue
    )
    SELECT array_agg(DISTINCT queue) INTO v_queues FROM back;
    PERFORM backwave.hint(s, v_queues);
END $$;
