-- Returns 'changed', 'locked', or 'not waiting'.
CREATE OR REPLACE FUNCTION backwave.set_priority(s backwave.stamp, p_id bigint, p_priority smallint)
RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    v_queue text;
BEGIN
    UPDATE backwave.live SET priority = p_priority, readied = {xid}
    WHERE id = (SELECT id FROM backwave.live WHERE id = p_id AND worker IS NULL FOR UPDATE SKIP LOCKED)
    RETURNING queue INTO v_queue;
    IF NOT FOUND THEN
        RETURN coalesce(
            (SELECT 'locked' FROM backwave.live WHERE id = p_id AND worker IS NULL), 'not waiting'
        );
    END IF;
    UPDATE backwave.jobs SET priority = p_priority WHERE id = p_id;
    PERFORM backwave.hint(s, ARRAY[v_queue]);
    RETURN 'changed';
END $$;
