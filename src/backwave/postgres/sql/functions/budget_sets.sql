-- The values of `budgets` among a queue's ready jobs of one priority. The first is always ''.
CREATE OR REPLACE FUNCTION backwave.budget_sets(p_queue text, p_priority smallint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    v_sets text[] := '{}';
    v_next text COLLATE "C" := '';
BEGIN
    WHILE v_next IS NOT NULL LOOP
        v_sets := v_sets || v_next;
        v_next := (
            SELECT budgets FROM backwave.live
            WHERE {is_ranked} AND queue = p_queue AND priority = p_priority AND budgets > v_next
            ORDER BY budgets LIMIT 1
        );
    END LOOP;
    RETURN v_sets;
END $$;
