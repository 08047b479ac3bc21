-- How many more jobs of a key may start now, and when its rate next allows one.
CREATE OR REPLACE FUNCTION backwave.key_room(
    p_now bigint, q backwave.queues, p_key text, p_running jsonb,
    OUT room bigint, OUT opens_at bigint
)
LANGUAGE plpgsql AS $$
BEGIN
    IF q.key_rate IS NOT NULL THEN
        SELECT * INTO room, opens_at
        FROM backwave.unspent(p_now, q.name, p_key, q.key_rate, q.key_rate_per, 1);
    END IF;
    room := least(room, q.key_limit - coalesce((p_running ->> p_key)::integer, 0));
END $$;
