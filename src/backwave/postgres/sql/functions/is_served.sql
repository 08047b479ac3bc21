-- Whether a job of this queue and name could start: here, or in another live worker.
CREATE OR REPLACE FUNCTION backwave.is_served(c backwave.claimer, p_queue text, p_name text)
RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM backwave.queues WHERE name = p_queue AND paused) AND (
        p_queue = ANY (c.queues) AND p_name = ANY (c.names) OR EXISTS (
            SELECT FROM backwave.workers, jsonb_array_elements(description::jsonb -> 'groups') g
            WHERE expires_at > c.now AND description::jsonb -> 'names' ? p_name AND (
                g -> 'queues' ? p_queue
                OR p_queue ~ ANY (SELECT jsonb_array_elements_text(g -> 'patterns'))
            )
        )
    );
END $$;
