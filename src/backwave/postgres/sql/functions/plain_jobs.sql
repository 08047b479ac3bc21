-- Locks and returns a queue's first due jobs after a cursor, of those that use no feature of the claim.
CREATE OR REPLACE FUNCTION backwave.plain_jobs(
    c backwave.claimer, p_queue text, p_count integer, p_cursor bigint[]
) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT ctid FROM backwave.live
        WHERE {is_plain} AND queue = p_queue AND due_at <= c.now AND {may_run}
            AND (due_at, id) > (p_cursor[1], p_cursor[2])
        ORDER BY {oldest_first} LIMIT p_count FOR UPDATE SKIP LOCKED
    );
END $$;
