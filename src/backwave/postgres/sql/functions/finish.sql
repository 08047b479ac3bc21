-- Moves jobs to a final state, and returns those that moved. With a worker the move is fenced;
-- without one the caller holds the rows' locks. `p_notes` maps an id to its output, detail, error
-- and progress; `p_detail` is the detail of the jobs that have none there.
CREATE OR REPLACE FUNCTION backwave.finish(
    s backwave.stamp, p_ids bigint[], p_worker text, p_attempts integer[],
    p_state backwave.job_state, p_cause text, p_spent integer, p_notes jsonb, p_detail text
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_moved bigint[];
    v_ends backwave.loose_end[];
    v_waits bigint[];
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
            has_children, unique_key, order_key, spawner, durable,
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
            FILTER (WHERE has_children OR unique_key IS NOT NULL OR order_key IS NOT NULL),
        array_agg(spawner) FILTER (WHERE spawner IS NOT NULL)
            || array_agg(id) FILTER (WHERE durable AND p_state = 'cancelled')
    INTO v_moved, v_ends, v_waits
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
    IF v_waits IS NOT NULL THEN
        INSERT INTO backwave.unsettled_waits (job_id) SELECT DISTINCT unnest(v_waits);
    END IF;
    PERFORM backwave.observe(s, v_moved);
    RETURN v_moved;
END $$;
