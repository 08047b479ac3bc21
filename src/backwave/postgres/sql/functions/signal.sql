-- Returns 'ok', 'duplicate', 'finished', 'unknown' or 'too_many'. On a caller's transaction it waits
-- for another sender of the name, and takes no lock on the job. Otherwise it does not wait, and wakes
-- the job itself if it can.
CREATE OR REPLACE FUNCTION backwave.signal(
    s backwave.stamp, p_job bigint, p_name text, p_value text, p_most integer, p_patient boolean
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
AS $$
DECLARE
    v_queue text;
    v_stored boolean;
BEGIN
    IF backwave.pin_parents(ARRAY[p_job]) = '{}' THEN
        RETURN 'unknown';
    END IF;
    SELECT queue INTO v_queue FROM backwave.live WHERE id = p_job;
    IF NOT FOUND THEN
        RETURN 'finished';
    ELSIF EXISTS (SELECT FROM backwave.signals WHERE job_id = p_job AND name = p_name) THEN
        RETURN 'duplicate';
    ELSIF (SELECT count(*) FROM backwave.signals WHERE job_id = p_job) >= p_most THEN
        RETURN 'too_many';
    END IF;
    IF NOT p_patient THEN
        PERFORM set_config('lock_timeout', '10ms', true);
    END IF;
    IF current_setting('transaction_isolation') = 'read committed' THEN
        INSERT INTO backwave.signals VALUES (p_job, s.now, p_name, p_value) ON CONFLICT DO NOTHING;
        v_stored := FOUND;
    ELSE
        BEGIN
            INSERT INTO backwave.signals VALUES (p_job, s.now, p_name, p_value) ON CONFLICT DO NOTHING;
            v_stored := FOUND;
        EXCEPTION WHEN serialization_failure THEN
            v_stored := false;
        END;
    END IF;
    IF NOT v_stored THEN
        RETURN 'duplicate';
    END IF;

    -- Under the lock, no claim can start the job before this commits and it can see the signal.
    IF NOT p_patient THEN
        PERFORM FROM backwave.live WHERE id = p_job AND worker IS NULL FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM backwave.wake(s, ARRAY[p_job]), backwave.hint(s, ARRAY[v_queue]);
            RETURN 'ok';
        END IF;
    END IF;
    INSERT INTO backwave.unsettled_waits (job_id) VALUES (p_job);
    PERFORM backwave.hint(s, ARRAY[v_queue]);
    RETURN 'ok';
END $$;
