CREATE INDEX IF NOT EXISTS live_costed
ON backwave.live (budgets, queue, priority) WHERE stage = 'ready' AND cost IS NOT NULL;
