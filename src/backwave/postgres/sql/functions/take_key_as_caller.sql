-- The same at any isolation level: a holder that is newer than the snapshot has the id 0.
CREATE OR REPLACE FUNCTION backwave.take_key_as_caller(
    p_now bigint, p_scope text, p_name text, p_key text, p_ids bigint[], p_expires_at bigint,
    p_fresh bigint[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN backwave.take_key(p_now, p_scope, p_name, p_key, p_ids, p_expires_at, p_fresh);
    END IF;
    BEGIN
        RETURN backwave.take_key(p_now, p_scope, p_name, p_key, p_ids, p_expires_at, p_fresh);
    EXCEPTION WHEN serialization_failure THEN
        RETURN '{0}';
    END;
END $$;
