CREATE INDEX IF NOT EXISTS live_readied
ON backwave.live (queue, readied) WHERE readied IS NOT NULL AND stage = 'ready';
