-- Whether a limited queue may have a job for this claim, if it has room. It takes no lock.
CREATE OR REPLACE FUNCTION backwave.has_work(p_now bigint, q backwave.queues, p_names text[])
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_running jsonb;
BEGIN
    IF backwave.first_due(q.name, -4611686018427387904, p_now, p_names) IS NOT NULL OR (
        SELECT id FROM backwave.live WHERE stage = 'last_chance' AND queue = q.name
        ORDER BY due_at LIMIT 1
    ) IS NOT NULL THEN
        RETURN true;
    ELSIF q.key_limit IS NULL THEN
        RETURN false;
    END IF;
    v_running := backwave.running_by_key(q.name);
    RETURN EXISTS (
        SELECT FROM unnest(backwave.parked_keys(q.name)) key
        WHERE coalesce((v_running ->> key)::integer, 0) < q.key_limit
    );
END $$;
