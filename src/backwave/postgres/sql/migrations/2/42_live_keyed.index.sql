-- A fair queue's claim hops through this from key to key.
CREATE INDEX IF NOT EXISTS live_keyed
ON backwave.live (queue, priority, budgets, limit_key, due_at, id)
WHERE stage = 'ready' AND limit_key IS NOT NULL AND hold IS NULL;
