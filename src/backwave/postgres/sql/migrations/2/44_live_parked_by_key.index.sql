CREATE INDEX IF NOT EXISTS live_parked_by_key
ON backwave.live (queue, limit_key, (cost IS NULL), priority DESC, due_at, id)
WHERE stage = 'parked';
