-- Whether a limited queue may have a job for this claim, if it has room. It takes no lock.
CREATE OR REPLACE FUNCTION backwave.has_work(c backwave.claimer, q backwave.queues, p_count integer)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_is_due boolean;
    v_key text COLLATE "C";
    v_running jsonb;
BEGIN
    -- In a busy queue, the first job that the index has usually settles it.
    SELECT due_at <= c.now AND {may_run}, limit_key INTO v_is_due, v_key
    FROM backwave.live WHERE {is_ranked} AND queue = q.name
    ORDER BY priority DESC, budgets, limit_key IS NULL, {oldest_first} LIMIT 1;
    IF q.key_limit IS NOT NULL THEN
        v_running := backwave.running_by_key(q.name);
    END IF;
    IF v_is_due AND coalesce((v_running ->> v_key)::integer < q.key_limit, true) THEN
        RETURN true;
    END IF;
    IF v_is_due OR backwave.first_due(c, q.name, {long_ago}, c.now, true) IS NOT NULL THEN
        IF backwave.unheld_jobs(c, q, p_count, v_running) IS DISTINCT FROM '{}' THEN
            RETURN true;
        END IF;
    END IF;
    RETURN (
        SELECT id FROM backwave.live WHERE stage = 'last_chance' AND queue = q.name
        ORDER BY due_at LIMIT 1
    ) IS NOT NULL OR (
        SELECT key FROM backwave.parked_keys
        WHERE queue = q.name AND opens_at <= c.now
            AND (q.key_limit IS NULL OR q.key_limit > coalesce((v_running ->> key)::integer, 0))
        ORDER BY opens_at LIMIT 1
    ) IS NOT NULL;
END $$;
