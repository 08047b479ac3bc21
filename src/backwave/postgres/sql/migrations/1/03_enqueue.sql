-- Jobs that differ only in their payloads, which are joined by line breaks. `first` is the position
-- of the run's first job in the call, from 1; a negative parent is such a position too.
CREATE TYPE backwave.run AS (
    first integer,
    size integer,
    payloads text,
    name text COLLATE "C",
    queue text,
    enqueued_at bigint,
    due_at bigint,
    context text,
    trace text,
    scheduled_for bigint,
    tags text[],
    parents bigint[],
    despite_parents boolean,
    idempotency_key text COLLATE "C",
    key_expires_at bigint,
    unique_key text COLLATE "C",
    unique_until_started boolean,
    limit_key text,
    order_key text
);

-- Returns null if the key is now ours, or else its holder's ids. The holder is read without a lock,
-- so a duplicate's open transaction never delays the holder's outcome. `p_fresh` are the ids of this
-- call, whose jobs are not inserted yet.
CREATE FUNCTION backwave.take_key(
    p_now bigint, p_scope text, p_name text, p_key text, p_ids bigint[], p_expires_at bigint,
    p_fresh bigint[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    holder backwave.keys;
BEGIN
    LOOP
        INSERT INTO backwave.keys VALUES (p_scope, p_name, p_key, p_ids, p_expires_at)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN NULL;
        END IF;
        SELECT * INTO holder FROM backwave.keys
        WHERE scope = p_scope AND name = p_name AND key = p_key;
        CONTINUE WHEN NOT FOUND;
        IF coalesce(holder.expires_at > p_now, true)
            OR backwave.has(p_fresh, holder.job_ids[1])
            OR EXISTS (SELECT FROM backwave.live WHERE id = ANY (holder.job_ids))
        THEN
            RETURN holder.job_ids;
        END IF;
        DELETE FROM backwave.keys
        WHERE scope = p_scope AND name = p_name AND key = p_key AND job_ids = holder.job_ids;
    END LOOP;
END $$;

-- The same at any isolation level: a holder that is newer than the snapshot has the id 0.
CREATE FUNCTION backwave.take_key_as_caller(
    p_now bigint, p_scope text, p_name text, p_key text, p_ids bigint[], p_expires_at bigint,
    p_fresh bigint[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN backwave.take_key(p_now, p_scope, p_name, p_key, p_ids, p_expires_at, p_fresh);
    END IF;
    BEGIN
        RETURN backwave.take_key(p_now, p_scope, p_name, p_key, p_ids, p_expires_at, p_fresh);
    EXCEPTION WHEN serialization_failure THEN
        RETURN '{0}';
    END;
END $$;

-- Keeps the parents from being purged, and returns those that exist, sorted.
CREATE FUNCTION backwave.pin_parents(p_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN ARRAY(SELECT id FROM backwave.jobs WHERE id = ANY (p_ids) ORDER BY id FOR KEY SHARE);
    END IF;
    BEGIN
        RETURN ARRAY(SELECT id FROM backwave.jobs WHERE id = ANY (p_ids) ORDER BY id FOR KEY SHARE);
    EXCEPTION WHEN serialization_failure THEN
        -- One was purged after the snapshot was taken. Halve the list to find out which.
        IF cardinality(p_ids) = 1 THEN
            RETURN '{}';
        END IF;
        RETURN backwave.pin_parents(p_ids[:cardinality(p_ids) / 2])
            || backwave.pin_parents(p_ids[cardinality(p_ids) / 2 + 1:]);
    END;
END $$;

-- Checks parents and takes keys. `verdicts` has, at each run's position, null if it may be stored,
-- -1 for an unknown parent, or else the id of its key's holder. `twin` is the ids of an earlier
-- workflow with the same key.
CREATE FUNCTION backwave.admit(
    s backwave.stamp, p_runs backwave.run[], p_ids bigint[], p_workflow jsonb, p_patient boolean,
    OUT verdicts bigint[], OUT twin bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    r record;
    v_known bigint[];
    v_holder bigint[];
    v_lock_timeout text := current_setting('lock_timeout');
    v_outside bigint[] := ARRAY(
        SELECT DISTINCT parent FROM unnest(p_runs) run, unnest(run.parents) parent
        WHERE parent >= 0 ORDER BY parent
    );
BEGIN
    verdicts := array_fill(NULL::bigint, ARRAY[cardinality(p_ids)]);
    IF v_outside <> '{}' THEN
        v_known := backwave.pin_parents(v_outside);
        IF v_known <> v_outside THEN
            FOR r IN
                SELECT DISTINCT run.first FROM unnest(p_runs) run, unnest(run.parents) parent
                WHERE parent >= 0 AND NOT backwave.has(v_known, parent)
            LOOP
                verdicts[r.first] := -1;
            END LOOP;
        END IF;
    END IF;

    -- Callers who share this transaction must not wait for one caller's key.
    IF NOT p_patient THEN
        PERFORM set_config('lock_timeout', '10ms', true);
    END IF;
    IF p_workflow ->> 'key' IS NOT NULL THEN
        twin := backwave.take_key_as_caller(
            s.now, 'workflow', p_workflow ->> 'name', p_workflow ->> 'key', p_ids,
            (p_workflow ->> 'key_expires_at')::bigint, p_ids
        );
    END IF;
    FOR r IN
        SELECT 'idempotency' AS scope, name, idempotency_key AS key, key_expires_at, first
        FROM unnest(p_runs) WHERE idempotency_key IS NOT NULL AND twin IS NULL
        UNION ALL
        SELECT 'unique', name, unique_key, NULL, first
        FROM unnest(p_runs) WHERE unique_key IS NOT NULL AND twin IS NULL
        ORDER BY scope, name, key, first
    LOOP
        CONTINUE WHEN verdicts[r.first] IS NOT NULL;
        v_holder := backwave.take_key_as_caller(
            s.now, r.scope, r.name, r.key, ARRAY[p_ids[r.first]], r.key_expires_at, p_ids
        );
        verdicts[r.first] := v_holder[1];
    END LOOP;
    IF NOT p_patient THEN
        PERFORM set_config('lock_timeout', v_lock_timeout, true);
    END IF;

    -- Give back the keys of the jobs that will not be stored after all.
    IF twin IS NULL AND array_remove(verdicts, NULL) <> '{}' THEN
        FOR r IN
            SELECT key.* FROM unnest(p_runs) run, LATERAL (VALUES
                ('idempotency', run.name, run.idempotency_key, ARRAY[p_ids[run.first]]),
                ('unique', run.name, run.unique_key, ARRAY[p_ids[run.first]])
            ) key (scope, name, key, ids)
            WHERE key.key IS NOT NULL AND (p_workflow IS NOT NULL OR (
                verdicts[run.first] IS NOT NULL
                AND run.idempotency_key IS NOT NULL AND run.unique_key IS NOT NULL
            ))
            UNION ALL
            SELECT 'workflow', p_workflow ->> 'name', p_workflow ->> 'key', p_ids
            WHERE p_workflow ->> 'key' IS NOT NULL
        LOOP
            DELETE FROM backwave.keys
            WHERE scope = r.scope AND name = r.name AND key = r.key AND job_ids = r.ids;
        END LOOP;
    END IF;
END $$;

-- The request holds `size`, `runs`, and optionally `workflow`, `patient`, and the flags `guarded`
-- (a run has parents or keys) and `linked` (a run has tags, parents or an order key).
-- Returns [ids, verdicts, twin], as `admit` describes the last two.
CREATE FUNCTION backwave.enqueue(s backwave.stamp, p_request jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_workflow jsonb := p_request -> 'workflow';
    v_ids bigint[];
    v_runs backwave.run[];
    v_verdicts bigint[];
    v_twin bigint[];
    v_due text[];
BEGIN
    SELECT
        ARRAY(
            SELECT nextval('backwave.job_ids')
            FROM generate_series(1, (p_request ->> 'size')::integer)
        ),
        ARRAY(SELECT run FROM jsonb_populate_recordset(NULL::backwave.run, p_request -> 'runs') run)
    INTO v_ids, v_runs;

    IF p_request ? 'guarded' THEN
        SELECT * INTO v_verdicts, v_twin
        FROM backwave.admit(s, v_runs, v_ids, v_workflow, p_request ? 'patient');
        IF v_twin IS NOT NULL OR v_workflow IS NOT NULL AND array_remove(v_verdicts, NULL) <> '{}' THEN
            RETURN json_build_array(v_ids, v_verdicts, v_twin);
        END IF;
        SELECT array_agg(run) INTO v_runs FROM unnest(v_runs) run WHERE v_verdicts[run.first] IS NULL;
    END IF;

    WITH runs AS MATERIALIZED (
        SELECT
            run.*,
            CASE WHEN parents IS NOT NULL THEN ARRAY(
                SELECT CASE WHEN parent < 0 THEN v_ids[-parent] ELSE parent END
                FROM unnest(parents) parent
            ) END AS parent_ids,
            CASE
                WHEN parents IS NOT NULL THEN 'awaiting_parents'
                WHEN order_key IS NOT NULL THEN 'behind'
                ELSE 'ready'
            END::backwave.stage AS stage,
            backwave.logged('{}', s.keep, ROW(
                enqueued_at,
                CASE WHEN parents IS NULL THEN 'pending' ELSE 'awaiting_parents' END::backwave.job_state,
                0, NULL, NULL
            )::backwave.transition) AS history
        FROM unnest(v_runs) run
    ), anchors AS (
        INSERT INTO backwave.jobs (
            id, enqueued_at, name, queue, payload, tags, context, trace, scheduled_for,
            parents, despite_parents, workflow_id, workflow,
            unique_key, unique_until_started, limit_key, order_key
        )
        SELECT
            v_ids[first + n - 1], enqueued_at, name, queue, payload, tags, context, trace,
            scheduled_for, parent_ids, despite_parents,
            CASE WHEN v_workflow IS NOT NULL THEN v_ids[1] END, v_workflow ->> 'name',
            unique_key, unique_until_started, limit_key, order_key
        FROM runs, unnest(string_to_array(payloads COLLATE "C", E'\n')) WITH ORDINALITY job (payload, n)
    ), lives AS (
        INSERT INTO backwave.live (
            id, due_at, stage, name, queue, unmet_parents, unique_key, limit_key, order_key, history
        )
        SELECT
            v_ids[n], due_at, stage, name, queue, cardinality(parents),
            unique_key, limit_key, order_key, history
        FROM runs, generate_series(first, first + size - 1) n
    )
    SELECT array_agg(queue) FILTER (WHERE due_at <= s.now) INTO v_due FROM runs;

    IF p_request ? 'linked' THEN
        WITH tagged AS (
            INSERT INTO backwave.tags (tag, job_id, name, queue)
            SELECT tag, v_ids[n], run.name, run.queue
            FROM unnest(v_runs) run, unnest(run.tags) tag, generate_series(first, first + size - 1) n
        ), ordered AS (
            INSERT INTO backwave.unsettled_orders (queue, order_key)
            SELECT DISTINCT queue, order_key FROM unnest(v_runs) WHERE order_key IS NOT NULL
        ), edges AS (
            INSERT INTO backwave.edges (parent, child)
            SELECT CASE WHEN parent < 0 THEN v_ids[-parent] ELSE parent END, v_ids[n]
            FROM unnest(v_runs) run, unnest(run.parents) parent,
                generate_series(first, first + size - 1) n
            RETURNING parent, child
        )
        INSERT INTO backwave.unsettled_edges (parent, child) SELECT parent, child FROM edges;
    END IF;

    PERFORM backwave.observe(s, v_ids), backwave.hint(s, v_due);
    RETURN json_build_array(v_ids, v_verdicts, v_twin);
END $$;

-- `enqueue` for the usual call: one run with no keys, parents, tags or schedule. Leaving out what
-- those need saves a third of a small call's time.
CREATE FUNCTION backwave.enqueue_run(
    s backwave.stamp, p_name text, p_queue text, p_enqueued_at bigint, p_due_at bigint,
    p_context text, p_trace text, p_payloads text
) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_ids bigint[];
    v_history backwave.transition[] := backwave.logged(
        '{}', s.keep, ROW(p_enqueued_at, 'pending', 0, NULL, NULL)::backwave.transition
    );
BEGIN
    WITH anchors AS (
        INSERT INTO backwave.jobs (id, enqueued_at, name, queue, payload, context, trace)
        SELECT nextval('backwave.job_ids'), p_enqueued_at, p_name, p_queue, payload, p_context, p_trace
        FROM unnest(string_to_array(p_payloads COLLATE "C", E'\n')) payload
        RETURNING id
    ), lives AS (
        INSERT INTO backwave.live (id, due_at, stage, name, queue, history)
        SELECT id, p_due_at, 'ready', p_name, p_queue, v_history FROM anchors
    )
    SELECT array_agg(id) INTO v_ids FROM anchors;

    PERFORM backwave.observe(s, v_ids), CASE WHEN s.hints AND p_due_at <= s.now
        THEN pg_notify('backwave_hints', p_queue)
    END;
    RETURN json_build_array(v_ids);
END $$;
