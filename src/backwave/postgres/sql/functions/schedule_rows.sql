CREATE OR REPLACE FUNCTION backwave.schedule_rows(p_rows backwave.schedules[]) RETURNS json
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
