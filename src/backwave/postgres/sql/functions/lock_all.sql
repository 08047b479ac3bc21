-- Locks all the jobs, or waits about five seconds with none of them. A caller's transaction may hold
-- one and be about to debounce another, so waiting with some would deadlock.
CREATE OR REPLACE FUNCTION backwave.lock_all(p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    FOR tries_left IN REVERSE 250..0 LOOP
        EXIT WHEN p_ids = '{}';
        BEGIN
            PERFORM FROM backwave.live WHERE id = ANY (p_ids) FOR UPDATE NOWAIT;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF tries_left = 0 THEN
                RAISE;
            END IF;
        END;
        PERFORM pg_sleep(0.02);
    END LOOP;
END $$;
