-- The first due jobs of one priority and set of budgets, with a limit key or without. It takes no lock.
CREATE OR REPLACE FUNCTION backwave.oldest_jobs(
    c backwave.claimer, p_queue text, p_priority smallint, p_budgets text, p_keyless boolean,
    p_count integer
) RETURNS backwave.candidate[]
LANGUAGE plpgsql AS $$
BEGIN
    IF p_priority = 0 AND p_budgets = '' AND p_keyless THEN
        RETURN ARRAY(
            SELECT {candidate} FROM backwave.live
            WHERE {is_plain} AND queue = p_queue AND due_at <= c.now AND {may_run}
            ORDER BY {oldest_first} LIMIT p_count
        );
    END IF;
    RETURN ARRAY(
        SELECT {candidate} FROM backwave.live
        WHERE {is_ranked} AND queue = p_queue AND priority = p_priority AND budgets = p_budgets
            AND (limit_key IS NULL) = p_keyless AND due_at <= c.now AND {may_run}
        ORDER BY {oldest_first} LIMIT p_count
    );
END $$;
