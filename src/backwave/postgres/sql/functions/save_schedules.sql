-- Writes each schedule that still is as it was read, together with the jobs of its ticks.
-- Returns, by name, the ids of the jobs of each schedule that was written.
CREATE OR REPLACE FUNCTION backwave.save_schedules(s backwave.stamp, p_changes jsonb) RETURNS text
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 5000
AS $$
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
            IF starts_with(c.definition, '{"added":') AND NOT c.request ? 'extended' THEN
                RAISE 'this schedule has options that your backwave would drop, so upgrade it first';
            END IF;
            v_ids := backwave.enqueue(s, c.request)::json -> 0;
            UPDATE backwave.schedules SET last_job_id = (v_ids ->> -1)::bigint WHERE name = c.name;
        END IF;
        v_names := v_names || c.name;
        v_jobs := v_jobs || v_ids;
    END LOOP;
    RETURN (SELECT coalesce(json_object_agg(name, ids), '{}') FROM unnest(v_names, v_jobs) w (name, ids));
END $$;
