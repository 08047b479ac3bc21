-- The cost without its zeros, or null if nothing is left.
CREATE OR REPLACE FUNCTION backwave.checked_cost(p_cost jsonb) RETURNS jsonb
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF jsonb_typeof(p_cost) = 'object' THEN
        IF (
            SELECT count(*) <= 4 AND bool_and(value::text ~ '^([0-9]{1,12}|10{12})$') IS NOT false
            FROM jsonb_each(p_cost)
        ) THEN
            RETURN (
                SELECT jsonb_object_agg(backwave.checked_text(key, 'A budget''s name', 255), value)
                FROM jsonb_each(p_cost) WHERE value <> '0'
            );
        END IF;
    END IF;
    PERFORM backwave.refuse(
        'cost must be an object of at most 4 budgets, each with a whole number from 0 to '
        '1,000,000,000,000, as in ''{"tokens": 1200}''.'
    );
END $$;
