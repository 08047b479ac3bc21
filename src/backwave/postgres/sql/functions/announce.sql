CREATE OR REPLACE FUNCTION backwave.announce(p_worker text, p_expires_at bigint, p_description text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backwave.workers VALUES (p_worker, p_expires_at, p_description)
    ON CONFLICT (id) DO UPDATE SET expires_at = p_expires_at;
END $$;
