-- A run-time schedule whose call has an option that version 1 would drop is stored as `in_code`,
-- which the workers of version 1 leave alone. The start of its definition says what it really is.
CREATE INDEX IF NOT EXISTS schedules_added ON backwave.schedules (next_at, name)
WHERE NOT in_code OR starts_with(definition, '{"added": true');
