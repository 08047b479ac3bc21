-- Adds a claim to its queue's rate, and forgets the claims that have left the rate's window.
CREATE OR REPLACE FUNCTION backwave.count_starts(p_now bigint, p_queue text, p_jobs integer)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH lapsed AS (
        DELETE FROM backwave.starts WHERE queue = p_queue
            AND at <= p_now - (SELECT rate_per FROM backwave.queues WHERE name = p_queue)
        RETURNING jobs
    )
    UPDATE backwave.queues
    SET rate_used = rate_used + p_jobs - (SELECT coalesce(sum(jobs), 0) FROM lapsed)
    WHERE name = p_queue;
    INSERT INTO backwave.starts AS old VALUES (p_queue, p_now, p_jobs)
    ON CONFLICT (queue, at) DO UPDATE SET jobs = old.jobs + p_jobs;
END $$;
