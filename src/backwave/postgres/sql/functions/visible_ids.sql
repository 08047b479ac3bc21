-- An id up to which every job is visible to the caller's next statement, or was rolled back. It is 0
-- until the session has learnt one. An enqueue takes its transaction id before its job ids, so the
-- sequence's value is such an id once all transactions that are older than a later one have ended.
CREATE OR REPLACE FUNCTION backwave.visible_ids() RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    v_memory bigint[] := backwave.recall('ids');
    v_visible bigint := coalesce(v_memory[1], 0);
    v_last bigint := v_memory[2];  -- The sequence's value,
    v_reader bigint := v_memory[3];  -- the transaction that read it,
    v_later bigint := v_memory[4];  -- and one that took its id after that.
    v_had_id boolean := pg_current_xact_id_if_assigned() IS NOT NULL;
    v_newest bigint := {last_job_id};
    v_own bigint := {xid};
    v_oldest bigint := {oldest_xid};
BEGIN
    IF v_newest < v_last THEN  -- The sequence was set back.
        v_last := NULL;
    END IF;
    v_later := coalesce(v_later, nullif(v_own, v_reader));
    IF v_last IS NULL OR v_oldest >= v_later THEN
        v_visible := coalesce(v_last, 0);
        v_last := v_newest;
        v_reader := v_own;
        v_later := CASE WHEN NOT v_had_id THEN v_own END;
    END IF;
    IF v_oldest >= v_later THEN
        v_visible := v_last;
    END IF;
    RETURN (backwave.remember('ids', ARRAY[v_visible, v_last, v_reader, v_later]::text)::bigint[])[1];
END $$;
