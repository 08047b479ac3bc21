-- Ends leases and makes the jobs pending again, or cancelled if an operator asked for that
-- meanwhile. The arguments are those of `finish`, and a note may also hold a delay.
CREATE OR REPLACE FUNCTION backwave.put_back(
    s backwave.stamp, p_ids bigint[], p_worker text, p_attempts integer[],
    p_cause text, p_spent integer, p_notes jsonb, p_detail text
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_moved bigint[];
    v_due text[];
    v_expired boolean := p_cause = 'lease_expired';
    -- The readers of version 1 refuse a cause that they do not know, so a detail stands for this one.
    v_suspended boolean := p_cause = 'suspended';
BEGIN
    WITH back AS (
        UPDATE backwave.live SET
            stage = CASE
                WHEN v_expired AND failures + p_spent + 1 >= max_attempts THEN 'last_chance'
                ELSE 'ready'
            END::backwave.stage,
            due_at = CASE WHEN v_suspended THEN (
                SELECT greatest(s.now, coalesce(min(deadline), {end_of_time})) FROM backwave.checkpoints c
                WHERE job_id = live.id AND state = 'waiting' AND c.attempt = live.attempt
            ) ELSE coalesce(s.now + (p_notes -> id::text ->> 'delay')::bigint, due_at) END,
            failures = failures + p_spent,
            suspect = v_expired,
            readied = {xid},
            durable = durable
                OR (SELECT true FROM backwave.checkpoints WHERE job_id = live.id LIMIT 1) IS TRUE,
            worker = NULL, claim = NULL, lease_expires = NULL, max_attempts = NULL,
            progress = coalesce(p_notes -> id::text ->> 'progress', progress),
            history = backwave.logged(history, s.keep, ROW(
                s.now, 'pending', attempt, CASE WHEN v_suspended THEN 'snooze' ELSE p_cause END,
                CASE WHEN v_suspended THEN 'Suspended until its wait is over.'
                    ELSE coalesce(p_notes -> id::text ->> 'detail', p_detail)
                END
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

    IF v_suspended THEN
        INSERT INTO backwave.unsettled_waits (job_id) SELECT unnest(v_moved);
    END IF;
    PERFORM backwave.observe(s, v_moved), backwave.hint(s, v_due);
    IF cardinality(v_moved) < cardinality(p_ids) THEN
        -- The fence stops the jobs that have just moved; without it they must be left out.
        v_moved := v_moved || (backwave.finish(
            s,
            CASE WHEN p_worker IS NULL
                THEN ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(v_moved)) ELSE p_ids
            END,
            p_worker, p_attempts, 'cancelled', 'operator', p_spent, p_notes, p_detail, false
        )).moved;
    END IF;
    RETURN v_moved;
END $$;
