-- The highest priority below `p_below` that a queue's ready jobs may have. Priority 0 is always
-- given, and not looked for, as dead entries may pile up there.
CREATE OR REPLACE FUNCTION backwave.next_priority(p_queue text, p_below integer) RETURNS smallint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((
        SELECT priority FROM backwave.live
        WHERE {is_ranked} AND queue = p_queue AND priority < p_below
            AND priority > CASE WHEN p_below > 0 THEN 0 ELSE -101 END
        ORDER BY priority DESC LIMIT 1
    ), CASE WHEN p_below > 0 THEN 0 END);
END $$;
