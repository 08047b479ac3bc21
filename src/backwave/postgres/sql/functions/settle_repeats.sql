-- Enqueues committed repeats. One whose key still has a waiting holder is a duplicate once more, and
-- that holder will see the commit. Returns whether any was dealt with.
CREATE OR REPLACE FUNCTION backwave.settle_repeats(s backwave.stamp) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_from bigint := {unsettled_from};
    r backwave.repeats;
    v_progressed boolean := false;
BEGIN
    -- Each is a subtransaction, and more than 64 of those slow every session down.
    FOR r IN
        SELECT * FROM backwave.repeats WHERE xid >= v_from ORDER BY xid, id LIMIT 50 FOR UPDATE SKIP LOCKED
    LOOP
        DELETE FROM backwave.repeats WHERE id = r.id;
        BEGIN
            PERFORM backwave.enqueue(s, r.request);
            v_progressed := true;
        EXCEPTION WHEN lock_not_available THEN
            -- An open transaction has the key. The next call starts with the others.
            INSERT INTO backwave.repeats (name, key, request) VALUES (r.name, r.key, r.request);
        END;
    END LOOP;
    RETURN v_progressed;
END $$;
