-- name: named
SELECT {schedule_rows} FROM (
    SELECT * FROM backwave_schedules WHERE {known_name} ORDER BY name
) s;

-- name: page
SELECT {schedule_rows} FROM (
    SELECT * FROM backwave_schedules WHERE name > :after ORDER BY name LIMIT :limit
) s;

-- name: due
SELECT {schedule_rows}, (
    SELECT min(next_at) FROM backwave_schedules INDEXED BY backwave_schedules_added
    WHERE {is_added} AND next_at > :now
)
FROM (
    SELECT * FROM backwave_schedules INDEXED BY backwave_schedules_added
    WHERE {is_added} AND next_at <= :now
    ORDER BY next_at, name LIMIT :limit
) s;

-- name: save
-- A last job that is null keeps the stored one.
INSERT INTO backwave_schedules (
    name, revision, definition, in_code, paused, passed, next_at, skipped, last_job_id
)
SELECT
    json_extract(value, '$[0]'), json_extract(value, '$[1]') + 1, json_extract(value, '$[2]'),
    json_extract(value, '$[3]'), json_extract(value, '$[4]'), json_extract(value, '$[5]'),
    json_extract(value, '$[6]'), json_extract(value, '$[7]'), json_extract(value, '$[8]')
FROM json_each(:rows) WHERE true
ON CONFLICT (name) DO UPDATE SET
    revision = excluded.revision,
    definition = excluded.definition,
    in_code = excluded.in_code,
    paused = excluded.paused,
    passed = excluded.passed,
    next_at = excluded.next_at,
    skipped = excluded.skipped,
    last_job_id = coalesce(excluded.last_job_id, last_job_id);

-- name: delete
DELETE FROM backwave_schedules WHERE name = :name RETURNING name;
