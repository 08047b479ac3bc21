-- Passes on the outcomes of jobs that have just finished. With `p_directly`, which is for successes,
-- a bounded number of children hear at once, if nobody has locked them. The rest is left to `settle`.
-- Returns whether a job became due.
CREATE OR REPLACE FUNCTION backwave.tell_children(s backwave.stamp, p_parents bigint[], p_directly boolean)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_most integer := cardinality(p_parents) + 1000;
    v_edges tid[];
    v_children bigint[];
    v_locked bigint[];
    v_freed boolean := false;
BEGIN
    IF p_directly THEN
        SELECT array_agg(row_id), array_agg(DISTINCT child) INTO v_edges, v_children FROM (
            SELECT ctid AS row_id, child FROM backwave.edges WHERE parent = ANY (p_parents) AND NOT met
            LIMIT v_most
        ) found;
        IF v_edges IS NULL THEN
            RETURN false;
        END IF;
        v_locked := ARRAY(
            SELECT id FROM backwave.live WHERE id = ANY (v_children) ORDER BY id FOR UPDATE SKIP LOCKED
        );
        IF v_locked = v_children AND cardinality(v_edges) < v_most THEN
            RETURN backwave.meet_parents(s, v_edges);
        END IF;
        v_freed := backwave.meet_parents(s, ARRAY(
            SELECT ctid FROM backwave.edges WHERE ctid = ANY (v_edges) AND backwave.has(v_locked, child)
        ));
    END IF;
    INSERT INTO backwave.unsettled_edges (parent, child)
    SELECT parent, child FROM backwave.edges WHERE parent = ANY (p_parents) AND NOT met;
    RETURN v_freed;
END $$;
