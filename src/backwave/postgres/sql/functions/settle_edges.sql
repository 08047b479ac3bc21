-- Settles the given edges, and returns the positions of those that must wait.
CREATE OR REPLACE FUNCTION backwave.settle_edges(s backwave.stamp, p_parents bigint[], p_children bigint[])
RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_places bigint[];
    v_children bigint[];
    v_unfinished bigint[];
    v_skipped text[];
    v_failed bigint[];
    v_met tid[];
    v_later bigint[];
    v_doomed bigint[];
    v_notes jsonb;
BEGIN
    -- An outcome that is yet to be written will see the edge. No transaction has begun one for a row
    -- with no `xmax`, and a lock proves the same of the others.
    v_unfinished := ARRAY(SELECT id FROM backwave.live WHERE id = ANY (p_parents) AND xmax = 0 ORDER BY id);
    SELECT array_agg(parent), array_agg(child), array_agg(n) INTO p_parents, p_children, v_places
    FROM unnest(p_parents, p_children) WITH ORDINALITY e (parent, child, n)
    WHERE CASE WHEN NOT backwave.has(v_unfinished, parent) THEN
        (SELECT NOT met FROM backwave.edges WHERE parent = e.parent AND child = e.child)
    END;
    IF p_parents IS NULL THEN
        RETURN '{}';
    END IF;
    v_children := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_children) ORDER BY id FOR UPDATE SKIP LOCKED
    );
    SELECT array_agg(id), array_agg(DISTINCT queue) FILTER (WHERE stage = 'ready' AND due_at <= s.now)
    INTO v_unfinished, v_skipped
    FROM (
        SELECT id, queue, stage, due_at FROM backwave.live WHERE id = ANY (p_parents)
        ORDER BY id FOR UPDATE SKIP LOCKED
    ) parents;
    v_unfinished := ARRAY(SELECT unnest(v_unfinished) ORDER BY 1);
    PERFORM backwave.hint(s, v_skipped);  -- A claim may have passed over them while they were locked.
    -- And this lock makes an operator's retry of the parent see the children cancelled below.
    v_failed := ARRAY(
        SELECT id FROM backwave.finished WHERE id = ANY (p_parents) AND state <> 'succeeded'
        ORDER BY id FOR SHARE SKIP LOCKED
    );

    WITH found AS MATERIALIZED (
        SELECT
            n, e.parent, e.child,
            (
                SELECT ctid FROM backwave.edges
                WHERE parent = e.parent AND child = e.child AND NOT met
            ) AS edge,
            (SELECT state FROM backwave.finished WHERE id = e.parent) AS state
        FROM unnest(p_parents, p_children, v_places) e (parent, child, n)
        WHERE NOT backwave.has(v_unfinished, e.parent)
    ), judged AS MATERIALIZED (
        SELECT *, CASE
            WHEN NOT backwave.has(v_children, child) THEN
                (SELECT 'later' FROM backwave.live WHERE id = child)
            WHEN state = 'succeeded' THEN 'met'
            WHEN NOT backwave.has(v_failed, parent) THEN 'later'
            WHEN (SELECT despite_parents FROM backwave.jobs WHERE id = child) THEN 'met'
            ELSE 'doomed'
        END AS verdict
        FROM found WHERE edge IS NOT NULL
    )
    SELECT
        array_agg(edge) FILTER (WHERE verdict = 'met'),
        array_agg(n) FILTER (WHERE verdict = 'later'),
        array_agg(child) FILTER (WHERE verdict = 'doomed'),
        jsonb_object_agg(child, (
            SELECT jsonb_build_object('detail', reason, 'error', reason)
            FROM format('Its parent, job %s, ended %s.', parent, state) reason
        )) FILTER (WHERE verdict = 'doomed' AND s.detail)
    INTO v_met, v_later, v_doomed, v_notes
    FROM judged;

    IF v_met IS NOT NULL THEN
        PERFORM backwave.meet_parents(s, v_met);
    END IF;
    IF v_doomed IS NOT NULL THEN
        PERFORM backwave.finish(
            s, v_doomed, NULL, NULL, 'cancelled', 'parent_failed', 0, v_notes, NULL, false
        );
    END IF;
    RETURN coalesce(v_later, '{}');
END $$;
