-- Locks and returns the first due jobs of one priority that have one of these sets of budgets.
-- The cursor is for those that have no cost.
CREATE OR REPLACE FUNCTION backwave.jobs_in_order(
    c backwave.claimer, p_queue text, p_priority smallint, p_sets text[], p_count integer,
    p_cursor bigint[]
) RETURNS backwave.candidate[]
LANGUAGE plpgsql AS $$
DECLARE
    v_plain tid[] := '{}';
BEGIN
    IF p_priority = 0 THEN
        v_plain := backwave.plain_jobs(c, p_queue, p_count, p_cursor);
    END IF;
    RETURN ARRAY(
        SELECT job FROM (
            SELECT {candidate} AS job, due_at, id FROM backwave.live WHERE ctid = ANY (v_plain)
            UNION ALL
            SELECT head.* FROM unnest(p_sets) budget_set, unnest('{t,f}'::boolean[]) keyless, LATERAL (
                SELECT {candidate}, due_at, id FROM backwave.live
                WHERE {is_ranked} AND queue = p_queue AND priority = p_priority
                    AND budgets = budget_set AND (limit_key IS NULL) = keyless
                    AND due_at <= c.now AND {may_run} AND (due_at, id) > (
                        CASE budget_set WHEN '' THEN p_cursor[1] ELSE {long_ago} END, p_cursor[2]
                    )
                ORDER BY {oldest_first} LIMIT p_count FOR UPDATE SKIP LOCKED
            ) head
        ) found
        ORDER BY {oldest_first} LIMIT p_count
    );
END $$;
