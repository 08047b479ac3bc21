-- Returns 'changed', 'locked', or 'not waiting' unless the job is still delayed as it was read.
CREATE OR REPLACE FUNCTION backwave.make_due(s backwave.stamp, p_id bigint, p_due_at bigint)
RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_queue text;
BEGIN
    UPDATE backwave.live SET due_at = s.now, hold = nullif(hold, 'early'), readied = {xid}
    WHERE id = (
        SELECT id FROM backwave.live
        WHERE id = p_id AND CASE WHEN worker IS NULL AND due_at = p_due_at THEN true END
        FOR UPDATE SKIP LOCKED
    )
    RETURNING queue INTO v_queue;
    IF NOT FOUND THEN
        RETURN coalesce((
            SELECT 'locked' FROM backwave.live WHERE id = p_id AND worker IS NULL AND due_at = p_due_at
        ), 'not waiting');
    END IF;
    PERFORM backwave.hint(s, ARRAY[v_queue]);
    RETURN 'changed';
END $$;
