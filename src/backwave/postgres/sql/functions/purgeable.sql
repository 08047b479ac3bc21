-- Those of the expired jobs that nothing needs any more, sorted. `p_cutoffs` maps each final state
-- to the instant by which its jobs have expired. A job is needed:
--   by a child that is unfinished, or that has failed and may be retried;
--   by its workflow, until every step has finished and expired;
--   if a gather made it, by the job that called that and by its root, until they succeed or go;
--   if it was cancelled, by a job that it gathered and that the cancel has yet to reach;
--   if a parent's failure cancelled it, by that parent, whose retry would bring it back.
CREATE OR REPLACE FUNCTION backwave.purgeable(
    p_ids bigint[], p_state backwave.job_state, p_cutoffs jsonb
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_ids bigint[];
    v_free bigint[] := '{}';
    job record;
BEGIN
    v_ids := ARRAY(
        WITH members AS MATERIALIZED (
            SELECT id, workflow_id, spawner, root FROM backwave.jobs
            WHERE id = ANY (p_ids) AND num_nonnulls(workflow_id, spawner) > 0
        )
        SELECT unnest(p_ids)
        EXCEPT
        SELECT asked FROM unnest(p_ids) asked WHERE (
            SELECT true FROM backwave.edges e WHERE parent = asked AND coalesce(
                (SELECT true FROM backwave.live l WHERE l.id = e.child),
                (
                    -- Failed jobs must not keep each other for ever.
                    SELECT state <> 'succeeded' AND (p_state = 'succeeded' OR (
                        cause IS DISTINCT FROM 'parent_failed'
                        AND coalesce(finished_at > (p_cutoffs ->> state::text)::bigint, true)
                    ))
                    FROM backwave.finished f WHERE f.id = e.child
                )
            )
            LIMIT 1
        )
        EXCEPT
        SELECT id FROM members WHERE spawner IS NOT NULL AND (
            SELECT true FROM backwave.jobs above WHERE above.id = ANY (ARRAY[members.spawner, members.root])
                AND (SELECT state = 'succeeded' FROM backwave.finished WHERE id = above.id) IS NOT TRUE
            LIMIT 1
        )
        EXCEPT
        SELECT unnest(steps) FROM (
            SELECT workflow_id, array_agg(id) AS steps FROM members
            WHERE workflow_id IS NOT NULL GROUP BY workflow_id OFFSET 0
        ) w
        WHERE (
            -- The last steps are the likeliest to be unfinished.
            SELECT true FROM backwave.jobs step
            WHERE step.workflow_id BETWEEN w.workflow_id AND w.workflow_id AND coalesce((
                SELECT finished_at > (p_cutoffs ->> state::text)::bigint
                FROM backwave.finished WHERE id = step.id
            ), true)
            ORDER BY step.workflow_id DESC LIMIT 1
        )
        ORDER BY 1
    );
    IF p_state <> 'cancelled' THEN
        RETURN v_ids;
    END IF;
    -- Parents come first, so a chain whose head has gone follows it in one pass.
    FOR job IN
        SELECT id, CASE WHEN cause = 'parent_failed' THEN ARRAY(
            SELECT p.id FROM backwave.finished p WHERE p.state <> 'succeeded'
                AND p.id = ANY ((SELECT parents FROM backwave.jobs j WHERE j.id = f.id)::bigint[])
        ) END AS failed
        FROM backwave.finished f WHERE id = ANY (v_ids) AND (
            SELECT true FROM backwave.live WHERE spawner = f.id AND NOT cancel_requested LIMIT 1
        ) IS NULL
        ORDER BY id
    LOOP
        CONTINUE WHEN job.failed IS NOT NULL
            AND EXISTS (SELECT FROM unnest(job.failed) id WHERE NOT backwave.has(v_free, id));
        v_free := array_append(v_free, job.id);
    END LOOP;
    RETURN v_free;
END $$;
