-- Locks and returns the first due jobs of a priority other than 0. It finds none if a job of that
-- priority has a cost or a limit key, as those lie apart in the index.
CREATE OR REPLACE FUNCTION backwave.jobs_of_priority(
    c backwave.claimer, p_queue text, p_priority smallint, p_count integer
) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT ctid FROM backwave.live
        WHERE {is_ranked} AND queue = p_queue AND priority = p_priority AND budgets = ''
            AND (limit_key IS NULL) = (SELECT true) AND due_at <= c.now AND {may_run}
            AND (
                SELECT id FROM backwave.live
                WHERE {is_ranked} AND queue = p_queue AND priority = p_priority AND budgets = ''
                    AND (limit_key IS NULL) = (SELECT false)
                ORDER BY {oldest_first} LIMIT 1
            ) IS NULL
            AND (
                SELECT id FROM backwave.live
                WHERE {is_ranked} AND queue = p_queue AND priority = p_priority AND budgets > ''
                ORDER BY budgets LIMIT 1
            ) IS NULL
        ORDER BY {oldest_first} LIMIT p_count FOR UPDATE SKIP LOCKED
    );
END $$;
