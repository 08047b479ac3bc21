-- Returns the job that holds the key and has not started, locked, so that no claim takes it before
-- the commit. Otherwise the key passes to `p_id`. `p_fresh` are as for `take_key`.
CREATE OR REPLACE FUNCTION backwave.take_debounce_key(
    p_now bigint, p_name text, p_key text, p_id bigint, p_fresh bigint[]
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    v_holder bigint;
BEGIN
    -- It has lapsed from the start, so housekeeping deletes it once its job has finished.
    INSERT INTO backwave.keys AS old VALUES ('debounce', p_name, p_key, ARRAY[p_id], p_now)
    ON CONFLICT (scope, name, key) DO UPDATE SET key = old.key WHERE false;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    SELECT job_ids[1] INTO v_holder FROM backwave.keys
    WHERE scope = 'debounce' AND name = p_name AND key = p_key;
    IF backwave.has(p_fresh, v_holder)
        OR EXISTS (SELECT FROM backwave.live WHERE id = v_holder AND attempt = 0 FOR UPDATE)
    THEN
        RETURN v_holder;
    END IF;
    UPDATE backwave.keys SET job_ids = ARRAY[p_id], expires_at = p_now
    WHERE scope = 'debounce' AND name = p_name AND key = p_key;
    RETURN NULL;
END $$;
