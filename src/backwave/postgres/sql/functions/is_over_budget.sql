-- Whether a cost is more than one of its budgets can ever cover.
CREATE OR REPLACE FUNCTION backwave.is_over_budget(p_cost jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM jsonb_each(p_cost)
        WHERE value::bigint > (SELECT amount FROM backwave.budgets WHERE name = key COLLATE "C")
    );
END $$;
