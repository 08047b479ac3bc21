-- How much of a key's rate or of a budget is left, and, if that is less than `p_need`, when it will
-- be enough.
CREATE OR REPLACE FUNCTION backwave.unspent(
    p_now bigint, p_queue text, p_key text, p_limit bigint, p_per bigint, p_need bigint,
    OUT room bigint, OUT opens_at bigint
)
LANGUAGE plpgsql AS $$
DECLARE
    v_total numeric;
BEGIN
    SELECT newest.total, p_limit - (newest.total - oldest.total + oldest.amount) INTO v_total, room
    FROM (
        SELECT total, amount FROM backwave.spends
        WHERE queue = p_queue AND key = p_key AND at > p_now - p_per ORDER BY at LIMIT 1
    ) oldest, (
        SELECT total FROM backwave.spends WHERE queue = p_queue AND key = p_key
        ORDER BY at DESC LIMIT 1
    ) newest;
    room := coalesce(room, p_limit);
    IF room < p_need AND p_need <= p_limit THEN
        SELECT at + p_per INTO opens_at FROM backwave.spends
        WHERE queue = p_queue AND key = p_key AND at > p_now - p_per
            AND v_total - total <= p_limit - p_need
        ORDER BY at LIMIT 1;
    END IF;
END $$;
