-- Locks those of the rows that are still ready and that nobody holds, and returns them in their
-- order in the table. Locking can follow a row that has changed to its new place, so the caller
-- compares the places.
CREATE OR REPLACE FUNCTION backwave.lock_ready(p_rows tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT ctid FROM backwave.live WHERE ctid = ANY (p_rows) AND CASE WHEN stage = 'ready' THEN true END
        FOR UPDATE SKIP LOCKED
    );
END $$;
