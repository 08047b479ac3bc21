-- The moves that several operations share.
--
-- A plan must stay good however stale the statistics were when it was cached, so no statement here
-- joins two tables. Rows are found with `id = ANY (ids)`, the ids are sorted, and a row's own value
-- is found in a parallel array by `width_bucket`, which is a binary search. For the same reason a
-- statement names a partial index's condition only when it is meant to use that index.
--
-- Locks: a claim takes its queues' rows first, by name. Rows of `live` are locked with SKIP LOCKED
-- by all but a report. Keys are taken in sorted order, and so are order keys.

CREATE FUNCTION backwave.has(sorted bigint[], id bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(sorted[width_bucket(id, sorted)] = id, false)
$$;

CREATE FUNCTION backwave.logged(history backwave.transition[], keep integer, entry backwave.transition)
RETURNS backwave.transition[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN keep = 0 THEN history
        WHEN cardinality(history) < keep THEN history || entry
        ELSE (history || entry)[cardinality(history) + 2 - keep:]
    END
$$;

CREATE FUNCTION backwave.hint(s backwave.stamp, p_queues text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF s.hints AND cardinality(p_queues) > 0 THEN
        PERFORM pg_notify('backwave_hints', queue) FROM unnest(p_queues) queue;
    END IF;
END $$;

-- Hands the transition that these jobs have just made to each observer that wants it.
CREATE FUNCTION backwave.deliver(s backwave.stamp, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO backwave.deliveries (observer, due_at, job_id, name, queue, transition)
    SELECT o.name, s.now, j.id, j.name, j.queue, j.last
    FROM (
        SELECT id, name, queue, history[cardinality(history)] AS last
        FROM backwave.live WHERE id = ANY (p_ids)
        UNION ALL
        SELECT id, name, queue, history[cardinality(history)]
        FROM backwave.finished WHERE id = ANY (p_ids)
    ) j, LATERAL (
        SELECT name FROM backwave.observers WHERE (j.last).state = ANY (states) OFFSET 0
    ) o;
END $$;

CREATE FUNCTION backwave.observe(s backwave.stamp, p_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF s.keep > 0 AND EXISTS (SELECT FROM backwave.observers) THEN
        PERFORM backwave.deliver(s, p_ids);
    END IF;
END $$;

CREATE FUNCTION backwave.unsettled() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM backwave.unsettled_edges)
        OR EXISTS (SELECT FROM backwave.unsettled_orders);
END $$;

CREATE FUNCTION backwave.release_unique_key(p_name text, p_key text, p_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.keys
    WHERE scope = 'unique' AND name = p_name AND key = p_key AND job_ids = ARRAY[p_id];
END $$;

CREATE TYPE backwave.loose_end AS (
    id bigint, name text, queue text, has_children boolean, unique_key text, order_key text
);

-- Moves jobs to a final state, and returns those that moved. With a worker the move is fenced;
-- without one the caller holds the rows' locks. `p_notes` maps an id to its output, detail, error
-- and progress; `p_detail` is the detail of the jobs that have none there.
CREATE FUNCTION backwave.finish(
    s backwave.stamp, p_ids bigint[], p_worker text, p_attempts integer[],
    p_state backwave.job_state, p_cause text, p_spent integer, p_notes jsonb, p_detail text
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_moved bigint[];
    v_ends backwave.loose_end[];
BEGIN
    WITH gone AS (
        DELETE FROM backwave.live
        WHERE id = ANY (p_ids) AND (p_worker IS NULL OR (
            worker = p_worker
            AND attempt = p_attempts[width_bucket(id, p_ids)]
            AND lease_expires > s.now
        ))
        RETURNING
            id, due_at, attempt, failures, name, queue, started_at, progress, history, worker,
            has_children, unique_key, order_key,
            CASE WHEN p_notes IS NOT NULL THEN p_notes -> id::text END AS note
    ), kept AS (
        INSERT INTO backwave.finished (
            id, finished_at, due_at, state, attempt, failures, name, queue, started_at,
            cause, error, output, progress, history
        )
        SELECT
            id, s.now, due_at, p_state, attempt, failures + p_spent, name, queue, started_at,
            p_cause, coalesce(note ->> 'error', p_detail), note ->> 'output',
            coalesce(note ->> 'progress', progress),
            backwave.logged(history, s.keep, ROW(
                s.now, p_state, attempt, p_cause, coalesce(note ->> 'detail', p_detail)
            )::backwave.transition)
        FROM gone
    ), tallied AS (
        INSERT INTO backwave.tallies (at, name, queue, state, jobs, attempts, failures, waited)
        SELECT
            s.now, name, queue, p_state, count(*), count(worker), count(*) * p_spent,
            coalesce(sum((started_at - due_at) / 1000) FILTER (WHERE worker IS NOT NULL), 0)
        FROM gone GROUP BY name, queue
    )
    SELECT
        coalesce(array_agg(id), '{}'),
        array_agg(ROW(id, name, queue, has_children, unique_key, order_key)::backwave.loose_end)
            FILTER (WHERE has_children OR unique_key IS NOT NULL OR order_key IS NOT NULL)
    INTO v_moved, v_ends
    FROM gone;

    IF v_ends IS NOT NULL THEN
        -- A statement of its own, so that it sees the edges of every child that flagged a parent.
        INSERT INTO backwave.unsettled_edges (parent, child)
        SELECT parent, child FROM backwave.edges
        WHERE parent = ANY (ARRAY(SELECT id FROM unnest(v_ends) WHERE has_children)) AND NOT met;

        PERFORM backwave.release_unique_key(name, unique_key, id)
        FROM unnest(v_ends) WHERE unique_key IS NOT NULL;

        DELETE FROM backwave.order_holders WHERE ctid = ANY (ARRAY(
            SELECT (
                SELECT h.ctid FROM backwave.order_holders h
                WHERE h.queue = e.queue COLLATE "C" AND h.order_key = e.order_key COLLATE "C"
                    AND h.job_id = e.id
            )
            FROM unnest(v_ends) e WHERE e.order_key IS NOT NULL
        ));
        INSERT INTO backwave.unsettled_orders (queue, order_key)
        SELECT DISTINCT queue, order_key FROM unnest(v_ends) WHERE order_key IS NOT NULL;
    END IF;
    PERFORM backwave.observe(s, v_moved);
    RETURN v_moved;
END $$;

-- Ends leases and makes the jobs pending again, or cancelled if an operator asked for that
-- meanwhile. The arguments are those of `finish`, and a note may also hold a delay.
CREATE FUNCTION backwave.put_back(
    s backwave.stamp, p_ids bigint[], p_worker text, p_attempts integer[],
    p_cause text, p_spent integer, p_notes jsonb, p_detail text
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_moved bigint[];
    v_due text[];
    v_expired boolean := p_cause = 'lease_expired';
BEGIN
    WITH back AS (
        UPDATE backwave.live SET
            stage = CASE
                WHEN v_expired AND failures + 2 = max_attempts THEN 'last_chance' ELSE 'ready'
            END::backwave.stage,
            due_at = coalesce(s.now + (p_notes -> id::text ->> 'delay')::bigint, due_at),
            failures = failures + p_spent,
            suspect = v_expired,
            worker = NULL, claim = NULL, lease_expires = NULL, max_attempts = NULL,
            progress = coalesce(p_notes -> id::text ->> 'progress', progress),
            history = backwave.logged(history, s.keep, ROW(
                s.now, 'pending', attempt, p_cause,
                coalesce(p_notes -> id::text ->> 'detail', p_detail)
            )::backwave.transition)
        WHERE id = ANY (p_ids) AND NOT cancel_requested AND (p_worker IS NULL OR (
            worker = p_worker
            AND attempt = p_attempts[width_bucket(id, p_ids)]
            AND lease_expires > s.now
        ))
        RETURNING id, name, queue, due_at
    ), tallied AS (
        INSERT INTO backwave.tallies (at, name, queue, state, jobs, failures)
        SELECT s.now, name, queue, 'pending', 0, count(*) FROM back WHERE p_spent > 0
        GROUP BY name, queue
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(DISTINCT queue) FILTER (WHERE due_at <= s.now)
    INTO v_moved, v_due
    FROM back;

    PERFORM backwave.observe(s, v_moved), backwave.hint(s, v_due);
    IF cardinality(v_moved) < cardinality(p_ids) THEN
        -- The fence stops the jobs that have just moved; without it they must be left out.
        v_moved := v_moved || backwave.finish(
            s,
            CASE WHEN p_worker IS NULL
                THEN ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(v_moved)) ELSE p_ids
            END,
            p_worker, p_attempts, 'cancelled', 'operator', p_spent, p_notes, p_detail
        );
    END IF;
    RETURN v_moved;
END $$;
