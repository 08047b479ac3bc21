-- Has the queue's workers woken once this transaction commits. Commits that notify take turns, each
-- through its flush, so in a crowd one leaves the hint to a listener if it can: see relay.py.
-- No lock here is waited for. Their first keys are those of that module.
CREATE OR REPLACE FUNCTION backwave.hint_queue(p_now bigint, p_queue text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c_notifying constant integer := 1652000001;
    c_relayed constant integer := 1652000002;
    c_silent constant integer := 1652000003;
    v_key integer;
BEGIN
    IF NOT pg_try_advisory_xact_lock(c_notifying, 0) THEN
        -- The lock comes before the look, so whoever ends the silence afterwards finds the lock.
        v_key := hashtext(p_queue);
        IF pg_try_advisory_xact_lock_shared(c_silent, v_key) THEN
            IF NOT (CASE WHEN pg_try_advisory_lock_shared(c_relayed, v_key)
                THEN pg_advisory_unlock_shared(c_relayed, v_key) ELSE false
            END) THEN
                RETURN;
            END IF;
        END IF;
        IF current_setting('transaction_isolation') = 'read committed'
            AND pg_try_advisory_xact_lock_shared(c_silent, hashtext(''))
        THEN
            PERFORM FROM backwave.workers WHERE expires_at > p_now LIMIT 1;
            IF NOT FOUND THEN
                RETURN;
            END IF;
        END IF;
        PERFORM pg_notify('backwave_crowded', p_queue);
    END IF;
    PERFORM pg_notify('backwave_hints', p_queue);
    -- Any schema but the default one also says its name, for the listener that shards share.
    IF 'backwave.' <> '"backwave".' THEN
        PERFORM pg_notify('backwave_schema_hints', 'backwave.' || p_queue);
    END IF;
END $$;
