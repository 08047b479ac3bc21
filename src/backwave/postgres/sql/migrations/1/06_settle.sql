-- Dependencies and order keys are settled after the commit of the enqueue or outcome that touched
-- them, by any worker. Whatever is locked goes to the back of the line, so nothing waits here.

-- Counts parents as met, and makes pending each child that has no other left. The children are locked.
CREATE FUNCTION backwave.meet(s backwave.stamp, p_edges tid[]) RETURNS void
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
END $$;

-- Settles the given edges, and returns the positions of those that must wait.
CREATE FUNCTION backwave.settle_edges(s backwave.stamp, p_parents bigint[], p_children bigint[])
RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_children bigint[];
    v_unfinished bigint[];
    v_skipped text[];
    v_failed bigint[];
    v_met tid[];
    v_later bigint[];
    v_doomed bigint[];
    v_notes jsonb;
BEGIN
    v_children := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_children) ORDER BY id FOR UPDATE SKIP LOCKED
    );
    -- The lock proves that the parent's outcome is yet to be written, and so will see the flag.
    SELECT array_agg(id), array_agg(DISTINCT queue) FILTER (WHERE stage = 'ready' AND due_at <= s.now)
    INTO v_unfinished, v_skipped
    FROM (
        SELECT id, queue, stage, due_at FROM backwave.live WHERE id = ANY (p_parents)
        ORDER BY id FOR UPDATE SKIP LOCKED
    ) parents;
    v_unfinished := ARRAY(SELECT unnest(v_unfinished) ORDER BY 1);
    UPDATE backwave.live SET has_children = true WHERE id = ANY (v_unfinished) AND NOT has_children;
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
        FROM unnest(p_parents, p_children) WITH ORDINALITY e (parent, child, n)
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
        PERFORM backwave.meet(s, v_met);
    END IF;
    IF v_doomed IS NOT NULL THEN
        PERFORM backwave.finish(
            s, v_doomed, NULL, NULL, 'cancelled', 'parent_failed', 0, v_notes, NULL
        );
    END IF;
    RETURN coalesce(v_later, '{}');
END $$;

-- Gives each free order key to its oldest job. Returns whether any job became ready.
CREATE FUNCTION backwave.settle_orders(s backwave.stamp, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_heads bigint[];
    v_locked bigint[];
    v_due text[];
BEGIN
    WITH taken AS (
        DELETE FROM backwave.unsettled_orders WHERE id = ANY (ARRAY(
            SELECT id FROM backwave.unsettled_orders ORDER BY id LIMIT p_limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING queue, order_key
    )
    -- A holder that is seen here leaves a row of its own to settle when it finishes, and so does a
    -- head that awaits its parents when they are met.
    SELECT array_agg(head.id) INTO v_heads
    FROM (SELECT DISTINCT * FROM taken) k, LATERAL (
        SELECT id, stage FROM backwave.live
        WHERE queue = k.queue AND order_key = k.order_key AND NOT EXISTS (
            SELECT FROM backwave.order_holders WHERE queue = k.queue AND order_key = k.order_key
        )
        ORDER BY id + 0 LIMIT 1
    ) head
    WHERE head.stage = 'behind';
    IF v_heads IS NULL THEN
        RETURN false;
    END IF;

    v_locked := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (v_heads) AND stage = 'behind'
        ORDER BY id FOR UPDATE SKIP LOCKED
    );
    WITH later AS (
        INSERT INTO backwave.unsettled_orders (queue, order_key)
        SELECT queue, order_key FROM backwave.live
        WHERE id = ANY (v_heads) AND NOT backwave.has(v_locked, id)
    ), held AS (
        INSERT INTO backwave.order_holders (queue, order_key, job_id)
        SELECT queue, order_key, id FROM backwave.live WHERE id = ANY (v_locked)
        ORDER BY queue, order_key
        ON CONFLICT DO NOTHING
        RETURNING job_id
    ), readied AS (
        UPDATE backwave.live SET stage = 'ready' WHERE id = ANY (ARRAY(SELECT job_id FROM held))
        RETURNING queue, due_at
    )
    SELECT array_agg(DISTINCT queue) FILTER (WHERE due_at <= s.now) INTO v_due FROM readied;
    PERFORM backwave.hint(s, v_due);
    RETURN v_locked <> '{}';
END $$;

-- Works off up to about `p_limit` edges and order keys. Returns a `Settled`, as JSON.
CREATE FUNCTION backwave.settle(s backwave.stamp, p_limit integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_left integer := p_limit;
    v_after bigint := 0;
    v_parents bigint[];
    v_children bigint[];
    v_later bigint[];
    v_progressed boolean := false;
BEGIN
    -- A cancelled child leaves edges of its own, so a cascade goes down one level each round.
    WHILE v_left > 0 LOOP
        WITH taken AS (
            DELETE FROM backwave.unsettled_edges WHERE id = ANY (ARRAY(
                SELECT id FROM backwave.unsettled_edges WHERE id > v_after
                ORDER BY id LIMIT v_left FOR UPDATE SKIP LOCKED
            ))
            RETURNING *
        )
        SELECT array_agg(parent), array_agg(child), max(id) INTO v_parents, v_children, v_after
        FROM taken;
        EXIT WHEN v_parents IS NULL;

        v_later := backwave.settle_edges(s, v_parents, v_children);
        v_progressed := v_progressed OR cardinality(v_later) < cardinality(v_parents);
        IF v_later <> '{}' THEN
            INSERT INTO backwave.unsettled_edges (parent, child)
            SELECT v_parents[n], v_children[n] FROM unnest(v_later) n;
            EXIT;
        END IF;
        v_left := v_left - greatest(cardinality(v_parents), 10);
    END LOOP;
    v_progressed := backwave.settle_orders(s, p_limit) OR v_progressed;
    RETURN json_build_object('progressed', v_progressed, 'remaining', backwave.unsettled());
END $$;
