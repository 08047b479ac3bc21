CREATE INDEX IF NOT EXISTS live_children
ON backwave.live (spawner, gather) WHERE spawner IS NOT NULL;
