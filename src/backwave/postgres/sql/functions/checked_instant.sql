CREATE OR REPLACE FUNCTION backwave.checked_instant(p_at timestamptz, p_what text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF p_at NOT BETWEEN '0001-01-01 00:00Z' AND '9999-12-31 23:59:59Z' THEN
        PERFORM backwave.refuse(p_what || ' must be between the years 1 and 9999.');
    END IF;
    RETURN extract(epoch FROM p_at) * 1000000;
END $$;
