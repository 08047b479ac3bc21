-- `p_changes` holds any of paused, job_limit, key_limit, rate and rate_per.
CREATE OR REPLACE FUNCTION backwave.change_queue(s backwave.stamp, p_queue text, p_changes jsonb) RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    q backwave.queues;
BEGIN
    INSERT INTO backwave.queues (name) VALUES (p_queue) ON CONFLICT DO NOTHING;
    SELECT * INTO q FROM backwave.queues WHERE name = p_queue FOR UPDATE;
    q := jsonb_populate_record(q, p_changes);
    IF q.rate IS NULL THEN
        DELETE FROM backwave.starts WHERE queue = p_queue;
        q.rate_used := 0;
    END IF;
    IF q.key_limit IS NULL THEN
        UPDATE backwave.live SET stage = 'ready' WHERE stage = 'parked' AND queue = p_queue;
    END IF;
    UPDATE backwave.queues SET
        paused = q.paused, job_limit = q.job_limit, key_limit = q.key_limit,
        rate = q.rate, rate_per = q.rate_per, rate_used = q.rate_used
    WHERE name = p_queue;
    PERFORM backwave.hint(s, ARRAY[p_queue]);
END $$;
