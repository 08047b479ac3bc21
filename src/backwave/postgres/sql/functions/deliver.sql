-- Hands the transition that these jobs have just made to each observer that wants it.
CREATE OR REPLACE FUNCTION backwave.deliver(s backwave.stamp, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
AS $$
BEGIN
    INSERT INTO backwave.deliveries (observer, due_at, job_id, name, queue, transition)
    SELECT o.name, s.now, j.id, j.name, j.queue, j.last
    FROM (
        SELECT id, name, queue, history[cardinality(history)] AS last
        FROM backwave.live WHERE id = ANY (p_ids)
        UNION ALL
        SELECT id, name, queue, history[cardinality(history)]
        FROM backwave.finished WHERE id = ANY (p_ids)
    ) j, LATERAL (
        SELECT name FROM backwave.observers WHERE (j.last).state = ANY (states) OFFSET 0
    ) o;
END $$;
