-- Cancels the waiting jobs, and flags the running ones for their workers.
-- Returns [the jobs that were cancelled or flagged, the jobs that were locked].
CREATE FUNCTION backwave.cancel(s backwave.stamp, p_ids bigint[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_locked bigint[] := ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) ORDER BY id FOR UPDATE SKIP LOCKED
    );
BEGIN
    UPDATE backwave.live SET cancel_requested = true WHERE id = ANY (v_locked) AND worker IS NOT NULL;
    PERFORM backwave.finish(
        s, ARRAY(SELECT id FROM backwave.live WHERE id = ANY (v_locked) AND worker IS NULL),
        NULL, NULL, 'cancelled', 'operator', 0, NULL, NULL
    );
    RETURN json_build_array(v_locked, ARRAY(
        SELECT id FROM backwave.live WHERE id = ANY (p_ids) AND NOT backwave.has(v_locked, id)
    ));
END $$;

-- Puts back those of the jobs that failed and that no failed parent holds back. Returns them.
CREATE FUNCTION backwave.revive(s backwave.stamp, p_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_ids bigint[];
    v_due text[];
    v_holder bigint[];
    job record;
BEGIN
    v_ids := ARRAY(
        SELECT id FROM backwave.finished f
        WHERE id = ANY (p_ids) AND state <> 'succeeded' AND (
            SELECT despite_parents OR (
                SELECT true FROM backwave.finished
                WHERE id = ANY (j.parents) AND state <> 'succeeded' LIMIT 1
            ) IS NULL
            FROM backwave.jobs j WHERE id = f.id
        )
        ORDER BY id FOR UPDATE
    );
    PERFORM backwave.pin_parents(ARRAY(
        SELECT DISTINCT unnest(parents) FROM backwave.jobs WHERE id = ANY (v_ids)
    ));
    FOR job IN
        SELECT id, name, unique_key FROM backwave.jobs
        WHERE id = ANY (v_ids) AND unique_key IS NOT NULL ORDER BY name, unique_key COLLATE "C"
    LOOP
        v_holder := backwave.take_key(
            s.now, 'unique', job.name, job.unique_key, ARRAY[job.id], NULL, '{}'
        );
        IF v_holder IS NOT NULL THEN
            RAISE USING ERRCODE = 'BW001', MESSAGE = json_build_array(job.id, v_holder[1]);
        END IF;
    END LOOP;

    WITH gone AS (
        DELETE FROM backwave.finished WHERE id = ANY (v_ids) RETURNING *
    ), tallied AS (
        INSERT INTO backwave.tallies (at, name, queue, state, jobs)
        SELECT s.now, name, queue, state, -count(*) FROM gone GROUP BY name, queue, state
    ), back AS MATERIALIZED (
        SELECT gone.*, j.unique_key, j.limit_key, j.order_key, ARRAY(
            SELECT parent FROM unnest(j.parents) p (parent)
            WHERE (SELECT NOT met FROM backwave.edges WHERE parent = p.parent AND child = gone.id)
        ) AS unmet
        FROM gone, LATERAL (SELECT * FROM backwave.jobs WHERE id = gone.id OFFSET 0) j
    ), lives AS (
        -- The flag is set blindly: children that were not cancelled yet must still hear the outcome.
        INSERT INTO backwave.live (
            id, due_at, stage, attempt, has_children, name, queue, started_at, unmet_parents,
            unique_key, limit_key, order_key, history
        )
        SELECT
            id, CASE WHEN cause = 'parent_failed' THEN greatest(due_at, s.now) ELSE s.now END,
            CASE
                WHEN unmet <> '{}' THEN 'awaiting_parents'
                WHEN order_key IS NOT NULL THEN 'behind'
                ELSE 'ready'
            END::backwave.stage,
            attempt, true, name, queue, started_at, cardinality(unmet),
            unique_key, limit_key, order_key,
            backwave.logged(history, s.keep, ROW(
                s.now,
                CASE WHEN unmet = '{}' THEN 'pending' ELSE 'awaiting_parents' END::backwave.job_state,
                attempt, 'operator', NULL
            )::backwave.transition)
        FROM back
    ), edges AS (
        INSERT INTO backwave.unsettled_edges (parent, child) SELECT unnest(unmet), id FROM back
    ), ordered AS (
        INSERT INTO backwave.unsettled_orders (queue, order_key)
        SELECT DISTINCT queue, order_key FROM back WHERE order_key IS NOT NULL
    )
    SELECT array_agg(DISTINCT queue) INTO v_due FROM back;
    PERFORM backwave.observe(s, v_ids), backwave.hint(s, v_due);
    RETURN v_ids;
END $$;

-- Retries the jobs, then, level by level, the descendants that their failure cancelled.
-- `p_ids` is sorted. Returns the ids of all that were put back.
CREATE FUNCTION backwave.retry(s backwave.stamp, p_ids bigint[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_level bigint[] := p_ids;
    v_all bigint[] := '{}';
    v_id bigint;
BEGIN
    WHILE v_level <> '{}' LOOP
        v_level := backwave.revive(s, v_level);
        FOREACH v_id IN ARRAY v_level LOOP
            v_all := array_append(v_all, v_id);
        END LOOP;
        v_level := ARRAY(
            SELECT id FROM backwave.finished
            WHERE id = ANY (ARRAY(SELECT child FROM backwave.edges WHERE parent = ANY (v_level)))
                AND (cause = 'parent_failed' OR backwave.has(p_ids, id))
        );
    END LOOP;
    RETURN to_json(v_all);
END $$;

-- `p_changes` holds any of paused, job_limit, key_limit, rate and rate_per.
CREATE FUNCTION backwave.change_queue(s backwave.stamp, p_queue text, p_changes jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    q backwave.queues;
BEGIN
    INSERT INTO backwave.queues (name) VALUES (p_queue) ON CONFLICT DO NOTHING;
    SELECT * INTO q FROM backwave.queues WHERE name = p_queue FOR UPDATE;
    q := jsonb_populate_record(q, p_changes);
    IF q.rate IS NULL THEN
        DELETE FROM backwave.starts WHERE queue = p_queue;
        q.rate_used := 0;
    END IF;
    IF q.key_limit IS NULL THEN
        UPDATE backwave.live SET stage = 'ready' WHERE stage = 'parked' AND queue = p_queue;
    END IF;
    UPDATE backwave.queues SET
        paused = q.paused, job_limit = q.job_limit, key_limit = q.key_limit,
        rate = q.rate, rate_per = q.rate_per, rate_used = q.rate_used
    WHERE name = p_queue;
    PERFORM backwave.hint(s, ARRAY[p_queue]);
END $$;
