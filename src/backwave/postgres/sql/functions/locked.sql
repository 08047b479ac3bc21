-- Which of these jobs another transaction has locked, so that a report would have to wait.
CREATE OR REPLACE FUNCTION backwave.locked(p_ids bigint[]) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_free bigint[] := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) ORDER BY id FOR UPDATE SKIP LOCKED
    );
BEGIN
    RETURN to_json(ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) AND NOT backwave.has(v_free, id)
    ));
END $$;
