-- A public interface: see docs/other-languages.md. It checks what `jobs/options.py` and
-- `store/admission.py` check, and builds the request that `postgres/wire.py` would.
-- `anycompatible` takes a bare literal as text, and json and jsonb too, with one function to grant.
-- A trigger's column brings its collation along, under which different texts may be equal.
-- Callers' grants belong to this list of parameters, so a version that changes it must copy them.
CREATE OR REPLACE FUNCTION backwave.add_job(
    name text,
    payload anycompatible DEFAULT NULL::text,
    queue text DEFAULT NULL,
    due_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL,
    priority integer DEFAULT NULL,
    tags text[] DEFAULT NULL,
    idempotency_key text DEFAULT NULL,
    idempotency_ttl interval DEFAULT NULL,
    unique_key text DEFAULT NULL,
    unique_until text DEFAULT NULL,
    limit_key text DEFAULT NULL,
    order_key text DEFAULT NULL,
    debounce_key text DEFAULT NULL,
    max_delay interval DEFAULT NULL,
    cost jsonb DEFAULT NULL,
    expires_at timestamptz DEFAULT NULL,
    expires_in interval DEFAULT NULL,
    after bigint[] DEFAULT NULL,
    on_parent_failure text DEFAULT NULL,
    context jsonb DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    o backwave.store_options := backwave.shared_options();
    s backwave.stamp := backwave.caller_stamp(o);
    g backwave.job_group;
    v_mistake text;
    v_answer jsonb;
    v_verdict bigint;
BEGIN
    g.first := 1;
    g.size := 1;
    g.name := backwave.checked_text(name, 'A wire name', NULL);
    g.queue := backwave.checked_text(coalesce(queue, 'default'), 'A queue''s name', 255);
    g.payloads := backwave.checked_json(
        coalesce(backwave.json_text(payload, 'The payload'), '{}'), 'The payload', o.max_payload_bytes
    );
    IF NOT starts_with(g.payloads, '{') THEN  -- As `core/named_calls.py` reads it.
        g.payloads := backwave.checked_json(
            format(CASE WHEN starts_with(g.payloads, '[') THEN '{"*":%s}' ELSE '{"*":[%s]}' END, g.payloads),
            'The payload', o.max_payload_bytes
        );
    END IF;
    g.enqueued_at := s.now;
    g.due_at := coalesce(
        backwave.checked_instant(due_at, 'due_at'), s.now + backwave.checked_span(delay, 'delay'), s.now
    );
    g.expires_at := coalesce(
        backwave.checked_instant(expires_at, 'expires_at'),
        s.now + backwave.checked_span(expires_in, 'expires_in')
    );
    g.debounce_until := s.now + backwave.checked_span(max_delay, 'max_delay');
    g.cost := backwave.checked_cost(cost);
    g.unique_until_started := nullif(unique_until = 'started', false);
    g.despite_parents := nullif(on_parent_failure = 'run', false);
    IF idempotency_key IS NOT NULL THEN
        g.idempotency_key := backwave.checked_text(idempotency_key, 'idempotency_key', 1024);
        g.key_expires_at :=
            s.now + backwave.checked_span(coalesce(idempotency_ttl, '1 day'), 'idempotency_ttl');
    END IF;
    g.unique_key := CASE WHEN unique_key IS NOT NULL
        THEN backwave.checked_text(unique_key, 'unique_key', 1024) END;
    g.limit_key := CASE WHEN limit_key IS NOT NULL
        THEN backwave.checked_text(limit_key, 'limit_key', 1024) END;
    g.order_key := CASE WHEN order_key IS NOT NULL
        THEN backwave.checked_text(order_key, 'order_key', 1024) END;
    g.debounce_key := CASE WHEN debounce_key IS NOT NULL
        THEN backwave.checked_text(debounce_key, 'debounce_key', 1024) END;
    IF cardinality(tags) > 0 THEN
        g.tags := ARRAY(
            SELECT backwave.checked_text(tag, 'A tag', 255)
            FROM unnest(tags COLLATE "C") WITH ORDINALITY given (tag, n) GROUP BY tag ORDER BY min(n)
        );
    END IF;
    IF cardinality(after) > 0 THEN
        -- No job has the id 0, whereas a negative one would name a workflow's step.
        g.parents := ARRAY(
            SELECT greatest(parent, 0)
            FROM unnest(after) WITH ORDINALITY given (parent, n) GROUP BY 1 ORDER BY min(n)
        );
    END IF;
    IF context <> '{}' THEN
        g.context := backwave.checked_json(context::text, 'The context', 8192);
    END IF;

    v_mistake := CASE
        WHEN due_at IS NOT NULL AND delay IS NOT NULL THEN 'Give `delay` or `due_at`, not both.'
        WHEN expires_at IS NOT NULL AND expires_in IS NOT NULL
            THEN 'Give `expires_in` or `expires_at`, not both.'
        WHEN priority NOT BETWEEN -100 AND 100 THEN 'priority must be from -100 to 100.'
        WHEN cardinality(g.tags) > 64 THEN 'A job can have at most 64 tags.'
        WHEN unique_until COLLATE "C" NOT IN ('finished', 'started')
            THEN 'unique_until must be ''finished'' or ''started''.'
        WHEN on_parent_failure COLLATE "C" NOT IN ('cancel', 'run')
            THEN 'on_parent_failure must be ''cancel'' or ''run''.'
        WHEN jsonb_typeof(context) <> 'object' THEN 'context must be a JSON object.'
        WHEN debounce_key IS NOT NULL AND num_nonnulls(idempotency_key, unique_key, g.parents, due_at) > 0
            THEN '`debounce_key` cannot go with `idempotency_key`, `unique_key`, `after` or `due_at`.'
        WHEN max_delay IS NOT NULL AND debounce_key IS NULL
            THEN '`max_delay` bounds a debounce: give a `debounce_key` too.'
        WHEN g.debounce_until < g.due_at THEN '`max_delay` must be at least `delay`.'
        WHEN g.due_at >= g.expires_at AND (g.due_at > s.now OR due_at >= expires_at OR expires_in = '0')
            THEN 'The job would expire before it is due: give it a later expiry, or an earlier start.'
    END;
    IF v_mistake IS NOT NULL THEN
        PERFORM backwave.refuse(v_mistake);
    ELSIF length(convert_to(name, 'UTF8'), 'UTF8') > o.max_wire_name_length THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            'The wire name is over max_wire_name_length, which is %s: shorten it.', o.max_wire_name_length
        );
    ELSIF cardinality(g.parents) > o.max_parents THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            'The job has more than max_parents parents, which is %s: fan in by stages.', o.max_parents
        );
    END IF;
    g.priority := nullif(priority, 0);

    v_answer := backwave.enqueue(s, jsonb_strip_nulls(jsonb_build_object(
        'size', 1, 'runs', jsonb_build_array(g), 'patient', true,
        'guarded', nullif(num_nonnulls(idempotency_key, unique_key, debounce_key, g.parents, g.cost), 0),
        'linked', nullif(num_nonnulls(g.tags, g.parents, order_key), 0),
        'extended', nullif(num_nonnulls(g.priority, g.cost, g.expires_at, debounce_key), 0)
    )));
    v_verdict := v_answer -> 1 ->> 0;
    IF v_verdict = -1 THEN
        RAISE foreign_key_violation USING MESSAGE =
            'A parent does not exist, was purged, or is not visible to this transaction.';
    ELSIF v_verdict = -2 THEN
        RAISE program_limit_exceeded USING MESSAGE =
            'The cost is more than a whole budget: split the work, or raise the budget.';
    END IF;
    RETURN nullif(coalesce(v_verdict, (v_answer -> 0 ->> 0)::bigint), 0);
END $$;

REVOKE ALL ON FUNCTION backwave.add_job FROM PUBLIC;
