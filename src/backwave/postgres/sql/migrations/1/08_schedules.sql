CREATE FUNCTION backwave.schedule_rows(p_rows backwave.schedules[]) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT coalesce(json_agg(json_build_array(
            name, revision, definition, in_code, paused, passed, next_at, skipped, last_job_id,
            (SELECT true FROM backwave.live WHERE id = last_job_id) IS NOT NULL
        )), '[]')
        FROM unnest(p_rows)
    );
END $$;

CREATE FUNCTION backwave.named_schedules(p_names text[]) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN backwave.schedule_rows(ARRAY(
        SELECT s FROM backwave.schedules s WHERE name = ANY (p_names) ORDER BY name
    ));
END $$;

CREATE FUNCTION backwave.schedule_page(p_after text, p_limit integer) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN backwave.schedule_rows(ARRAY(
        SELECT s FROM backwave.schedules s WHERE name > p_after ORDER BY name LIMIT p_limit
    ));
END $$;

-- Returns [the run-time schedules that are due, when the next of the others is].
CREATE FUNCTION backwave.due_schedules(p_now bigint, p_limit integer) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_build_array(
        backwave.schedule_rows(ARRAY(
            SELECT s FROM backwave.schedules s WHERE NOT in_code AND next_at <= p_now
            ORDER BY next_at, name LIMIT p_limit
        )),
        (
            SELECT next_at FROM backwave.schedules WHERE NOT in_code AND next_at > p_now
            ORDER BY next_at LIMIT 1
        )
    );
END $$;

-- Writes each schedule that still is as it was read, together with the jobs of its ticks.
-- Returns, by name, the ids of the jobs of each schedule that was written.
CREATE FUNCTION backwave.save_schedules(s backwave.stamp, p_changes jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    c record;
    v_ids json;
    v_names text[] := '{}';
    v_jobs json[] := '{}';
BEGIN
    FOR c IN
        SELECT * FROM jsonb_to_recordset(p_changes) AS changes (
            name text, revision bigint, was_passed bigint, definition text, in_code boolean,
            paused boolean, passed bigint, next_at bigint, skipped text, request jsonb
        )
        ORDER BY name COLLATE "C"
    LOOP
        IF c.revision = 0 THEN
            INSERT INTO backwave.schedules
            VALUES (c.name, 1, c.definition, c.in_code, c.paused, c.passed, c.next_at, NULL, c.skipped)
            ON CONFLICT DO NOTHING;
        ELSE
            UPDATE backwave.schedules SET
                revision = revision + 1, definition = c.definition, in_code = c.in_code,
                paused = c.paused, passed = c.passed, next_at = c.next_at, skipped = c.skipped
            WHERE name = c.name AND revision = c.revision AND passed = c.was_passed;
        END IF;
        CONTINUE WHEN NOT FOUND;
        v_ids := '[]';
        IF c.request IS NOT NULL THEN
            v_ids := backwave.enqueue(s, c.request)::json -> 0;
            UPDATE backwave.schedules SET last_job_id = (v_ids ->> -1)::bigint WHERE name = c.name;
        END IF;
        v_names := v_names || c.name;
        v_jobs := v_jobs || v_ids;
    END LOOP;
    RETURN (SELECT coalesce(json_object_agg(name, ids), '{}') FROM unnest(v_names, v_jobs) w (name, ids));
END $$;

CREATE FUNCTION backwave.delete_schedule(p_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.schedules WHERE name = p_name;
    RETURN FOUND;
END $$;
