CREATE OR REPLACE FUNCTION backwave.checked_span(p_span interval, p_what text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF extract(epoch FROM p_span) NOT BETWEEN 0 AND 36525 * 86400::bigint THEN
        PERFORM backwave.refuse(p_what || ' must be between zero and 100 years.');
    END IF;
    RETURN extract(epoch FROM p_span) * 1000000;
END $$;
