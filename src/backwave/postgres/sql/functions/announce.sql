CREATE OR REPLACE FUNCTION backwave.announce(p_worker text, p_expires_at bigint, p_description text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- While no worker was known, open transactions may have kept their hints back. A worker puts its
    -- expiry off by 10 s at a time, so this one is new, or has been away.
    IF NOT EXISTS (
        SELECT FROM backwave.workers WHERE id = p_worker AND expires_at > p_expires_at - 20000000
    ) THEN
        PERFORM pg_notify('backwave_crowded', '');
    END IF;
    INSERT INTO backwave.workers VALUES (p_worker, p_expires_at, p_description)
    ON CONFLICT (id) DO UPDATE SET expires_at = p_expires_at;
END $$;
