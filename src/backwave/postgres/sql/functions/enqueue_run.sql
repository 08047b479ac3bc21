-- `enqueue` for the usual call: one run with no keys, parents, tags or schedule. Leaving out what
-- those need saves a third of a small call's time.
CREATE OR REPLACE FUNCTION backwave.enqueue_run(
    s backwave.stamp, p_name text, p_queue text, p_enqueued_at bigint, p_due_at bigint,
    p_context text, p_trace text, p_payloads text
) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    v_xid xid8 := pg_current_xact_id();  -- Taken before any job id, which `visible_ids` relies on.
    v_ids bigint[];
    v_history backwave.transition[] := backwave.logged(
        '{}', s.keep, ROW(p_enqueued_at, 'pending', 0, NULL, NULL)::backwave.transition
    );
BEGIN
    IF strpos(p_payloads COLLATE "C", E'\n') = 0 THEN
        -- For one job, starting the statement below would cost more than writing its rows.
        v_ids := ARRAY[nextval('backwave.job_ids')];
        INSERT INTO backwave.jobs (id, enqueued_at, name, queue, payload, context, trace)
        VALUES (v_ids[1], p_enqueued_at, p_name, p_queue, p_payloads, p_context, p_trace);
        INSERT INTO backwave.live (id, due_at, stage, name, queue, history)
        VALUES (v_ids[1], p_due_at, 'ready', p_name, p_queue, v_history);
    ELSE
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
    END IF;

    PERFORM backwave.observe(s, v_ids), CASE WHEN s.hints AND p_due_at <= s.now
        THEN backwave.hint_queue(s.now, p_queue)
    END;
    RETURN json_build_array(v_ids);
END $$;
