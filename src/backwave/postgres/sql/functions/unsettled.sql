-- Whether `settle` has work. The session remembers the oldest transaction that has left some, or may
-- still do so, which lets this and `settle` skip the dead rows that an old snapshot keeps.
CREATE OR REPLACE FUNCTION backwave.unsettled() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_from bigint := {unsettled_from};
    v_oldest bigint := {oldest_xid};
    v_first bigint := least(
        (SELECT xid FROM backwave.unsettled_edges WHERE xid >= v_from ORDER BY xid LIMIT 1),
        (SELECT xid FROM backwave.unsettled_orders WHERE xid >= v_from ORDER BY xid LIMIT 1),
        (SELECT xid FROM backwave.repeats WHERE xid >= v_from ORDER BY xid LIMIT 1),
        (SELECT xid FROM backwave.unsettled_waits WHERE xid >= v_from ORDER BY xid LIMIT 1)
    );
BEGIN
    v_from := backwave.remember('unsettled', least(v_first, v_oldest)::text);
    RETURN v_first IS NOT NULL;
END $$;
