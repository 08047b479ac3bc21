-- A run-time schedule whose call has an option that version 1 would drop is stored as `in_code`,
-- which the workers of version 1 leave alone. The start of its definition says what it really is.
CREATE INDEX IF NOT EXISTS backwave_schedules_added ON backwave_schedules (next_at, name)
WHERE NOT in_code OR substr(definition, 1, 14) = '{"added": true';

CREATE TRIGGER IF NOT EXISTS backwave_schedule_keeps_options
AFTER UPDATE OF last_job_id ON backwave_schedules
WHEN new.last_job_id IS NOT old.last_job_id AND substr(new.definition, 1, 9) = '{"added":'
    AND NOT EXISTS (SELECT 1 FROM backwave_job_options WHERE id = new.last_job_id)
BEGIN
    SELECT RAISE(ABORT, 'this schedule has options that your backwave would drop, so upgrade it first');
END;
