-- Makes due those of the jobs, which the caller has locked, for which a wait is over. Only the waits
-- of a job's last attempt count. A running job is passed over: if it suspends, it is looked at again.
CREATE OR REPLACE FUNCTION backwave.wake(s backwave.stamp, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_due text[];
BEGIN
    WITH woken AS (
        UPDATE backwave.live l SET due_at = s.now, hold = nullif(hold, 'early'), readied = {xid}
        WHERE id = ANY (p_ids) AND CASE WHEN worker IS NULL AND due_at > s.now THEN (
            SELECT true FROM backwave.checkpoints c
            WHERE job_id = l.id
                AND CASE WHEN state = 'waiting' AND attempt = l.attempt THEN backwave.wait_is_over(c) END
            LIMIT 1
        ) END
        RETURNING queue
    )
    SELECT array_agg(DISTINCT queue) INTO v_due FROM woken;
    PERFORM backwave.hint(s, v_due);
END $$;
