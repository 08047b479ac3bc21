-- For the jobs of one priority and set of budgets: the oldest, with the cost of the one that would
-- start next. Null if none is due. It takes no lock.
CREATE OR REPLACE FUNCTION backwave.next_job(
    c backwave.claimer, p_queue text, p_priority smallint, p_budgets text
) RETURNS backwave.candidate
LANGUAGE plpgsql AS $$
DECLARE
    q backwave.queues;
    v_oldest backwave.candidate;
    v_next backwave.candidate;
BEGIN
    SELECT * INTO v_oldest FROM unnest(
        backwave.oldest_jobs(c, p_queue, p_priority, p_budgets, true, 1)
        || backwave.oldest_jobs(c, p_queue, p_priority, p_budgets, false, 1)
    )
    ORDER BY {oldest_first} LIMIT 1;
    SELECT * INTO q FROM backwave.queues WHERE name = p_queue;
    IF q.fair AND v_oldest.id IS NOT NULL THEN
        v_next := ((backwave.jobs_by_turn(c, q, p_priority, p_budgets, 1)).jobs)[1];
        v_oldest.cost := coalesce(v_next.cost, v_oldest.cost);
    END IF;
    RETURN v_oldest;
END $$;
