-- The request holds `size`, `runs`, and optionally `workflow`, `patient`, and the flags `guarded`
-- (a group has parents, keys or a cost), `linked` (a group has tags, parents or an order key) and
-- `extended` (a group has an option that version 1 lacks).
-- The children of a gather also have `spawner`, `gather` and `root`.
-- Returns [ids, verdicts, earlier], as `admit` describes the last two.
CREATE OR REPLACE FUNCTION backwave.enqueue(s backwave.stamp, p_request jsonb) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
AS $$
DECLARE
    v_workflow jsonb := p_request -> 'workflow';
    v_spawner bigint := (p_request ->> 'spawner')::bigint;
    v_gather bigint := (p_request ->> 'gather')::bigint;
    v_xid xid8 := pg_current_xact_id();  -- Taken before any job id, which `visible_ids` relies on.
    v_ids bigint[];
    v_groups backwave.job_group[];
    v_debounced backwave.job_group[];
    v_verdicts bigint[];
    v_earlier bigint[];
    v_repeated integer[];
    v_due text[];
BEGIN
    SELECT
        ARRAY(
            SELECT nextval('backwave.job_ids')
            FROM generate_series(1, (p_request ->> 'size')::integer)
        ),
        ARRAY(
            SELECT g FROM jsonb_populate_recordset(NULL::backwave.job_group, p_request -> 'runs') g
        )
    INTO v_ids, v_groups;

    IF p_request ? 'guarded' THEN
        SELECT * INTO v_verdicts, v_earlier, v_repeated
        FROM backwave.admit(s, v_groups, v_ids, v_workflow, p_request ? 'patient');
        IF v_repeated IS NOT NULL THEN
            PERFORM backwave.keep_repeats(s, p_request, v_repeated);
        END IF;
        IF v_earlier IS NOT NULL
            OR v_workflow IS NOT NULL AND array_remove(v_verdicts, NULL) <> '{}'
        THEN
            RETURN json_build_array(v_ids, v_verdicts, v_earlier);
        END IF;
        SELECT
            array_agg(g) FILTER (WHERE v_verdicts[g.first] IS NULL),
            array_agg(g) FILTER (WHERE v_verdicts[g.first] > 0 AND g.debounce_key IS NOT NULL)
        INTO v_groups, v_debounced FROM unnest(v_groups) g;
    END IF;

    WITH job_groups AS MATERIALIZED (
        SELECT
            g.*,
            CASE WHEN parents IS NOT NULL THEN ARRAY(
                SELECT CASE WHEN parent < 0 THEN v_ids[-parent] ELSE parent END
                FROM unnest(parents) parent
            ) END AS parent_ids,
            CASE
                WHEN parents IS NOT NULL THEN 'awaiting_parents'
                WHEN order_key IS NOT NULL THEN 'behind'
                ELSE 'ready'
            END::backwave.stage AS stage,
            CASE WHEN cost IS NULL THEN '' ELSE backwave.budgets_of(cost) END AS budgets,
            backwave.logged('{}', s.keep, ROW(
                enqueued_at,
                CASE WHEN parents IS NULL THEN 'pending' ELSE 'awaiting_parents' END::backwave.job_state,
                0, NULL, NULL
            )::backwave.transition) AS history
        FROM unnest(v_groups) g
    ), anchors AS (
        INSERT INTO backwave.jobs (
            id, enqueued_at, name, queue, payload, tags, context, trace, scheduled_for,
            parents, despite_parents, workflow_id, workflow,
            unique_key, unique_until_started, limit_key, order_key,
            priority, expires_at, cost, debounce_until, spawner, gather, root
        )
        SELECT
            v_ids[first + n - 1], enqueued_at, name, queue, payload, tags, context, trace,
            scheduled_for, parent_ids, despite_parents,
            CASE WHEN v_workflow IS NOT NULL THEN v_ids[1] END, v_workflow ->> 'name',
            unique_key, unique_until_started, limit_key, order_key,
            priority, expires_at, cost, debounce_until, v_spawner, v_gather,
            (p_request ->> 'root')::bigint
        FROM job_groups,
            unnest(string_to_array(payloads COLLATE "C", E'\n')) WITH ORDINALITY job (payload, n)
    ), lives AS (
        INSERT INTO backwave.live (
            id, due_at, stage, name, queue, unmet_parents, unique_key, limit_key, order_key,
            priority, expires_at, cost, budgets, spawner, gather, history
        )
        SELECT
            v_ids[n], due_at, stage, name, queue, cardinality(parents),
            unique_key, limit_key, order_key,
            coalesce(priority, 0), expires_at, cost, budgets, v_spawner, v_gather, history
        FROM job_groups, generate_series(first, first + size - 1) n
    )
    SELECT array_agg(queue) FILTER (WHERE due_at <= s.now) INTO v_due FROM job_groups;

    IF p_request ? 'linked' THEN
        WITH tagged AS (
            INSERT INTO backwave.tags (tag, job_id, name, queue)
            SELECT tag, v_ids[n], g.name, g.queue
            FROM unnest(v_groups) g, unnest(g.tags) tag, generate_series(first, first + size - 1) n
        ), ordered AS (
            INSERT INTO backwave.unsettled_orders (queue, order_key)
            SELECT DISTINCT queue, order_key FROM unnest(v_groups) WHERE order_key IS NOT NULL
        ), edges AS (
            INSERT INTO backwave.edges (parent, child)
            SELECT CASE WHEN parent < 0 THEN v_ids[-parent] ELSE parent END, v_ids[n]
            FROM unnest(v_groups) g, unnest(g.parents) parent,
                generate_series(first, first + size - 1) n
            RETURNING parent, child
        )
        INSERT INTO backwave.unsettled_edges (parent, child) SELECT parent, child FROM edges;
    END IF;

    PERFORM backwave.observe(s, v_ids), backwave.hint(s, v_due);
    IF v_debounced IS NOT NULL THEN
        PERFORM backwave.replace_arguments(s, g, v_verdicts[g.first]) FROM unnest(v_debounced) g;
    END IF;
    RETURN json_build_array(v_ids, v_verdicts, v_earlier);
END $$;
