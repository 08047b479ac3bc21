-- A success written on the handler's own transaction. Returns 'ok', 'stale' or 'isolation'.
CREATE OR REPLACE FUNCTION backwave.complete(
    s backwave.stamp, p_worker text, p_id bigint, p_attempt integer, p_notes jsonb
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
AS $$
BEGIN
    -- Under an older snapshot the row that heartbeats have updated could not be deleted.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN 'isolation';
    END IF;
    IF (backwave.finish(
        s, ARRAY[p_id], p_worker, ARRAY[p_attempt], 'succeeded', NULL, 0, p_notes, NULL, false
    )).moved = '{}' THEN
        RETURN 'stale';
    END IF;
    RETURN 'ok';
END $$;
