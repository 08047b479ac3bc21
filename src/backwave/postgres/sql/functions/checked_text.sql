-- The conversion refuses bytes that no worker could read, which a SQL_ASCII database would store.
CREATE OR REPLACE FUNCTION backwave.checked_text(p_text text, p_what text, p_max_bytes integer)
RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(octet_length(p_text), 0) = 0 THEN
        PERFORM backwave.refuse(p_what || ' must not be empty or NULL.');
    ELSIF length(convert_to(p_text, 'UTF8')) > p_max_bytes THEN
        PERFORM backwave.refuse(format(
            '%s is %s bytes long: shorten it to at most %s.', p_what, octet_length(p_text), p_max_bytes
        ));
    END IF;
    RETURN p_text;
END $$;
