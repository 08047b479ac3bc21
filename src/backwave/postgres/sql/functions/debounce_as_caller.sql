-- `take_debounce_key` at any isolation level. A holder that has changed since the snapshot cannot be
-- changed again, so the enqueue becomes a job of its own.
CREATE OR REPLACE FUNCTION backwave.debounce_as_caller(
    p_now bigint, p_name text, p_key text, p_id bigint, p_fresh bigint[]
) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN backwave.take_debounce_key(p_now, p_name, p_key, p_id, p_fresh);
    END IF;
    BEGIN
        RETURN backwave.take_debounce_key(p_now, p_name, p_key, p_id, p_fresh);
    EXCEPTION WHEN serialization_failure THEN
        RETURN NULL;
    END;
END $$;
