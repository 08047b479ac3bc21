-- Counts parents as met, and makes pending each child that has no other left. The children are locked.
-- Returns whether one became due.
CREATE OR REPLACE FUNCTION backwave.meet_parents(s backwave.stamp, p_edges tid[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_children bigint[];
    v_counts bigint[];
    v_freed bigint[];
    v_due text[];
BEGIN
    WITH met AS (UPDATE backwave.edges SET met = true WHERE ctid = ANY (p_edges) RETURNING child)
    SELECT array_agg(child ORDER BY child), array_agg(parents ORDER BY child)
    INTO v_children, v_counts
    FROM (SELECT child, count(*) AS parents FROM met GROUP BY child) counted;

    WITH freed AS (
        UPDATE backwave.live SET
            unmet_parents = 0,
            readied = {xid},
            stage = CASE WHEN order_key IS NULL THEN 'ready' ELSE 'behind' END::backwave.stage,
            due_at = greatest(due_at, s.now),
            history = backwave.logged(
                history, s.keep, ROW(s.now, 'pending', attempt, NULL, NULL)::backwave.transition
            )
        WHERE id = ANY (v_children) AND unmet_parents = v_counts[width_bucket(id, v_children)]
        RETURNING id, queue, due_at, order_key
    ), waiting AS (
        UPDATE backwave.live
        SET unmet_parents = unmet_parents - v_counts[width_bucket(id, v_children)]
        WHERE id = ANY (v_children) AND unmet_parents > v_counts[width_bucket(id, v_children)]
    ), ordered AS (
        INSERT INTO backwave.unsettled_orders (queue, order_key)
        SELECT DISTINCT queue, order_key FROM freed WHERE order_key IS NOT NULL
    )
    SELECT array_agg(id), array_agg(DISTINCT queue) FILTER (WHERE due_at <= s.now)
    INTO v_freed, v_due
    FROM freed;
    PERFORM backwave.observe(s, v_freed), backwave.hint(s, v_due);
    RETURN v_due IS NOT NULL;
END $$;
