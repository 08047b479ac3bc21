CREATE INDEX IF NOT EXISTS live_held
ON backwave.live (hold, queue, due_at) WHERE hold IS NOT NULL;
