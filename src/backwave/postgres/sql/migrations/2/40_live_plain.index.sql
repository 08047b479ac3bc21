CREATE INDEX IF NOT EXISTS live_plain
ON backwave.live (queue, due_at, id)
WHERE stage = 'ready' AND priority = 0 AND budgets = '' AND limit_key IS NULL;
