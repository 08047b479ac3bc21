-- `p_changes` is a `QueueChanges`.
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
    IF NOT to_jsonb(q) @> (p_changes -> 'expected') THEN
        RETURN;
    END IF;
    q := jsonb_populate_record(q, p_changes);
    IF q.rate IS NULL THEN
        DELETE FROM backwave.starts WHERE queue = p_queue;
        q.rate_used := 0;
    END IF;
    IF p_changes ? 'key_rate' THEN
        DELETE FROM backwave.spends WHERE queue = p_queue AND q.key_rate IS NULL;
        UPDATE backwave.spends SET kept_until = at + q.key_rate_per + 60000000
        WHERE queue = p_queue AND kept_until < at + q.key_rate_per;
        UPDATE backwave.parked_keys SET opens_at = 0 WHERE queue = p_queue AND opens_at > 0;
    END IF;
    PERFORM backwave.lock_all(ARRAY(
        SELECT id FROM backwave.live
        WHERE stage = 'parked' AND queue = p_queue AND q.key_limit IS NULL AND q.key_rate IS NULL
        UNION ALL
        SELECT id FROM backwave.live WHERE hold = 'early' AND queue = p_queue AND NOT q.fair
    ));
    IF q.key_limit IS NULL AND q.key_rate IS NULL THEN
        UPDATE backwave.live SET stage = 'ready' WHERE stage = 'parked' AND queue = p_queue;
        DELETE FROM backwave.parked_keys WHERE queue = p_queue;
    END IF;
    IF NOT q.fair THEN
        UPDATE backwave.live SET hold = NULL WHERE hold = 'early' AND queue = p_queue;
    END IF;
    UPDATE backwave.queues SET
        paused = q.paused, job_limit = q.job_limit, key_limit = q.key_limit,
        rate = q.rate, rate_per = q.rate_per, rate_used = q.rate_used,
        key_rate = q.key_rate, key_rate_per = q.key_rate_per, fair = q.fair, declared = q.declared
    WHERE name = p_queue;
    PERFORM backwave.hint(s, ARRAY[p_queue]);
END $$;
