-- Locks all the jobs, or waits up to five seconds with none of them. A caller's transaction may hold
-- one and be about to debounce another, so waiting with some would deadlock.
CREATE OR REPLACE FUNCTION backwave.lock_all(p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_until timestamptz := clock_timestamp() + interval '5 seconds';
BEGIN
    WHILE p_ids <> '{}' LOOP
        BEGIN
            PERFORM FROM backwave.live WHERE id = ANY (p_ids) FOR UPDATE NOWAIT;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF clock_timestamp() > v_until THEN
                RAISE;
            END IF;
        END;
        PERFORM pg_sleep(0.02);
    END LOOP;
END $$;
