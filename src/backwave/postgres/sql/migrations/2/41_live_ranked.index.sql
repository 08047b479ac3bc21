-- Jobs that wait for different things lie apart, so that a claim steps over none of them.
CREATE INDEX IF NOT EXISTS live_ranked
ON backwave.live (queue, priority DESC, budgets, (limit_key IS NULL), due_at, id)
WHERE stage = 'ready' AND (priority <> 0 OR budgets <> '' OR limit_key IS NOT NULL);
