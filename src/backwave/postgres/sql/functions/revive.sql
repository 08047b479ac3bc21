-- Puts back those of the jobs that failed, have not expired, and that no failed parent holds back.
-- Returns them. If a job never ran and a parent is gone, nothing shows that the parent succeeded.
CREATE OR REPLACE FUNCTION backwave.revive(s backwave.stamp, p_ids bigint[]) RETURNS bigint[]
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
            SELECT coalesce(j.expires_at > s.now, true) AND (despite_parents OR (
                SELECT true FROM backwave.finished
                WHERE id = ANY (j.parents) AND state <> 'succeeded' LIMIT 1
            ) IS NULL AND (f.attempt > 0 OR coalesce(cardinality(j.parents), 0) = (
                SELECT count(*) FROM backwave.jobs WHERE id = ANY (j.parents)
            )))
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
        SELECT gone.*, j.unique_key, j.limit_key, j.order_key, j.priority, j.expires_at, j.cost,
            j.spawner, j.gather, ARRAY(
            SELECT parent FROM unnest(j.parents) p (parent)
            WHERE (SELECT NOT met FROM backwave.edges WHERE parent = p.parent AND child = gone.id)
        ) AS unmet
        FROM gone, LATERAL (SELECT * FROM backwave.jobs WHERE id = gone.id OFFSET 0) j
    ), lives AS (
        INSERT INTO backwave.live (
            id, due_at, stage, attempt, hold, readied, name, queue, started_at, unmet_parents,
            unique_key, limit_key, order_key, priority, expires_at, cost, budgets,
            spawner, gather, durable, history
        )
        SELECT
            id, CASE WHEN cause = 'parent_failed' THEN greatest(due_at, s.now) ELSE s.now END,
            CASE
                WHEN unmet <> '{}' THEN 'awaiting_parents'
                WHEN order_key IS NOT NULL THEN 'behind'
                ELSE 'ready'
            END::backwave.stage,
            attempt, CASE WHEN order_key IS NOT NULL THEN 'retried' END, {xid},
            name, queue, started_at, cardinality(unmet),
            unique_key, limit_key, order_key, coalesce(priority, 0), expires_at, cost,
            CASE WHEN cost IS NULL THEN '' ELSE backwave.budgets_of(cost) END,
            spawner, gather, (SELECT true FROM backwave.checkpoints WHERE job_id = back.id LIMIT 1) IS TRUE,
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
