-- Whether a limited queue may have a job for this claim, if it has room. It takes no lock.
CREATE OR REPLACE FUNCTION backwave.has_work(c backwave.claimer, q backwave.queues) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    -- In a busy queue, the first job that the index has usually settles it.
    IF (
        SELECT due_at <= c.now AND {may_run} FROM backwave.live WHERE {is_ranked} AND queue = q.name
        ORDER BY priority DESC, budgets, limit_key IS NULL, {oldest_first} LIMIT 1
    ) THEN
        RETURN true;
    END IF;
    IF backwave.first_due(c, q.name, {long_ago}, c.now, true) IS NOT NULL THEN
        RETURN true;
    END IF;
    RETURN (
        SELECT id FROM backwave.live WHERE stage = 'last_chance' AND queue = q.name
        ORDER BY due_at LIMIT 1
    ) IS NOT NULL OR (
        SELECT key FROM backwave.parked_keys
        WHERE queue = q.name AND opens_at <= c.now AND (q.key_limit IS NULL OR q.key_limit > coalesce(
            ((SELECT backwave.running_by_key(q.name)) ->> key)::integer, 0
        ))
        ORDER BY opens_at LIMIT 1
    ) IS NOT NULL;
END $$;
