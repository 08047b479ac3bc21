-- A handler has reached a wait. The first time, this fixes its deadline, or stores its children from
-- the request `p_children`. Returns a `Waited`. A job that is asked to cancel starts no children:
-- the lock makes that request come wholly before this, or after.
CREATE OR REPLACE FUNCTION backwave.wait(
    s backwave.stamp, p_worker text, p_job bigint, p_attempt integer, p_key text, p_kind text,
    p_deadline bigint, p_children jsonb
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
DECLARE
    job backwave.live;
    c backwave.checkpoints;
    v_is_new boolean;
    v_failed bigint;
BEGIN
    SELECT * INTO job FROM backwave.live
    WHERE id = p_job AND attempt = p_attempt AND worker = p_worker AND lease_expires > s.now
    FOR NO KEY UPDATE;
    IF NOT FOUND OR job.cancel_requested THEN
        RETURN json_build_array(CASE WHEN FOUND THEN 'cancelled' ELSE 'stale' END);
    END IF;
    SELECT * INTO c FROM backwave.checkpoints WHERE job_id = p_job AND key = p_key;
    v_is_new := NOT FOUND;
    IF v_is_new THEN
        IF EXISTS (
            SELECT FROM jsonb_array_elements(p_children -> 'runs') g
            WHERE g ? 'cost' AND backwave.is_over_budget(g -> 'cost')
        ) THEN
            RETURN json_build_array('over_budget');
        END IF;
        INSERT INTO backwave.checkpoints (job_id, at, deadline, attempt, children, key, kind, state)
        VALUES (
            p_job, s.now, p_deadline, p_attempt,
            CASE p_kind WHEN 'gather' THEN coalesce((p_children ->> 'size')::integer, 0) END,
            p_key, p_kind, 'waiting'
        )
        RETURNING * INTO c;
        UPDATE backwave.live SET durable = true WHERE id = p_job AND NOT durable;
        IF p_children IS NOT NULL THEN
            PERFORM backwave.enqueue(s, p_children - 'guarded' || jsonb_build_object(
                'spawner', p_job, 'gather', c.id,
                'root', (SELECT coalesce(root, id) FROM backwave.jobs WHERE id = p_job)
            ));
        END IF;
    END IF;

    IF c.state = 'waiting' THEN
        -- A signal that is there from the start counts, whatever its sender's clock said.
        IF backwave.wait_is_over(c) OR v_is_new AND c.kind = 'receive'
            AND EXISTS (SELECT FROM backwave.signals WHERE job_id = p_job AND name = p_key)
        THEN
            SELECT j.id INTO v_failed FROM backwave.jobs j
            WHERE c.kind = 'gather' AND spawner = p_job AND gather = c.id
                AND (SELECT state = 'succeeded' FROM backwave.finished WHERE id = j.id) IS NOT TRUE
            ORDER BY j.id + 0 LIMIT 1;
            -- An operator may yet retry a failed child, so that gather stays open.
            c.state := CASE WHEN v_failed IS NULL THEN 'done' ELSE 'waiting' END;
        ELSIF c.deadline <= s.now THEN
            c.state := CASE c.kind WHEN 'sleep' THEN 'done' ELSE 'timed_out' END;
        ELSE
            c.attempt := p_attempt;
        END IF;
        UPDATE backwave.checkpoints
        SET state = c.state, attempt = CASE WHEN v_failed IS NULL THEN c.attempt ELSE 0 END
        WHERE job_id = p_job AND key = p_key;
    END IF;
    RETURN json_build_array('ok', backwave.checkpoint_rows(p_job, p_key) -> 0, v_failed);
END $$;
