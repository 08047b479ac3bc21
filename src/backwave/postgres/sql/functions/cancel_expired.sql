-- Cancels up to `p_limit` waiting jobs whose time has passed, and returns how many. The readers of
-- version 1 refuse a cause that they do not know, so the detail stands for it.
CREATE OR REPLACE FUNCTION backwave.cancel_expired(s backwave.stamp, p_limit integer) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    v_ids bigint[] := ARRAY(
        SELECT id FROM backwave.live WHERE expires_at <= s.now AND worker IS NULL
        ORDER BY expires_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    );
BEGIN
    IF v_ids <> '{}' THEN
        PERFORM backwave.finish(
            s, v_ids, NULL, NULL, 'cancelled', NULL, 0, NULL, 'Expired: it could not start in time.', false
        );
    END IF;
    RETURN cardinality(v_ids);
END $$;
