-- How many jobs a queue's limit and rate allow now, and when the rate next allows more. Under the
-- queue's row lock this is exact, as the count is taken after every earlier claim's commit.
CREATE OR REPLACE FUNCTION backwave.queue_room(
    p_now bigint, q backwave.queues, OUT room bigint, OUT opens_at bigint
)
LANGUAGE plpgsql AS $$
BEGIN
    IF q.job_limit IS NOT NULL THEN
        SELECT q.job_limit - count(*) INTO room
        FROM backwave.live WHERE stage = 'leased' AND queue = q.name;
    END IF;
    IF q.rate IS NOT NULL THEN
        SELECT
            least(room, q.rate - rate_used + coalesce((
                SELECT sum(jobs) FROM backwave.starts
                WHERE queue = q.name AND at <= p_now - q.rate_per
            ), 0)),
            q.rate_per + coalesce((
                SELECT min(at) FROM backwave.starts WHERE queue = q.name AND at > p_now - q.rate_per
            ), p_now)
        INTO room, opens_at
        FROM backwave.queues WHERE name = q.name;
    END IF;
END $$;
