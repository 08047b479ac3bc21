CREATE INDEX IF NOT EXISTS live_claimable ON backwave.live (queue, priority DESC, due_at, id)
WHERE stage = 'ready';
