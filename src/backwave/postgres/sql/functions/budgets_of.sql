-- The names of a cost's budgets, as the column `budgets` holds them.
CREATE OR REPLACE FUNCTION backwave.budgets_of(p_cost jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT jsonb_agg(name ORDER BY name COLLATE "C")::text FROM jsonb_object_keys(p_cost) name), ''
    );
END $$;
