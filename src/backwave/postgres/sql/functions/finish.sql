-- Moves jobs to a final state, and returns those that moved. With a worker the move is fenced;
-- without one the caller holds the rows' locks. `p_notes` maps an id to its output, detail, error
-- and progress; `p_detail` is the detail of the jobs that have none there. With `p_directly`, it may
-- make the jobs that waited for these ready, and `freed` says if one is due. Otherwise `settle` does.
CREATE OR REPLACE FUNCTION backwave.finish(
    s backwave.stamp, p_ids bigint[], p_worker text, p_attempts integer[],
    p_state backwave.job_state, p_cause text, p_spent integer, p_notes jsonb, p_detail text,
    p_directly boolean, OUT moved bigint[], OUT freed boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    v_first bigint;
    v_last bigint;
    v_keyed bigint[];
    v_ordered backwave.order_end[];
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
            stage, hold, unique_key, order_key, order_floor, spawner, durable,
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
        coalesce(array_agg(id), '{}'), min(id), max(id),
        array_agg(id) FILTER (WHERE unique_key IS NOT NULL),
        array_agg(ROW(
            id, queue, order_key,
            stage NOT IN ('behind', 'awaiting_parents') OR hold IS NOT DISTINCT FROM 'over_budget', order_floor
        )::backwave.order_end) FILTER (WHERE order_key IS NOT NULL),
        array_agg(spawner) FILTER (WHERE spawner IS NOT NULL)
            || array_agg(id) FILTER (WHERE durable AND p_state = 'cancelled')
    INTO moved, v_first, v_last, v_keyed, v_ordered, v_waits
    FROM gone;

    freed := false;
    -- A statement of its own, so that it sees every edge that was settled while its parent lived.
    IF (SELECT parent FROM backwave.edges WHERE parent BETWEEN v_first AND v_last ORDER BY parent LIMIT 1)
        IS NOT NULL
    THEN
        freed := backwave.tell_children(s, moved, p_directly AND p_state = 'succeeded');
    END IF;
    IF v_keyed IS NOT NULL THEN
        PERFORM backwave.release_unique_key(name, unique_key, id) FROM backwave.jobs WHERE id = ANY (v_keyed);
    END IF;
    IF v_ordered IS NOT NULL THEN
        freed := backwave.release_order_keys(s, v_ordered, p_directly) OR freed;
    END IF;
    IF v_waits IS NOT NULL THEN
        INSERT INTO backwave.unsettled_waits (job_id) SELECT DISTINCT unnest(v_waits);
    END IF;
    PERFORM backwave.observe(s, moved);
END $$;
