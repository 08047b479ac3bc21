-- A caller in SQL has no app whose clock could be asked, so this alone reads the server's.
CREATE OR REPLACE FUNCTION backwave.caller_stamp(o backwave.store_options) RETURNS backwave.stamp
LANGUAGE plpgsql AS $$
DECLARE
    s backwave.stamp;
BEGIN
    s.now := backwave.checked_instant(clock_timestamp(), 'The clock');
    s.keep := o.keep;
    s.detail := false;
    s.hints := o.hints;
    RETURN s;
END $$;
