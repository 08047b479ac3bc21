CREATE INDEX IF NOT EXISTS live_expiring
ON backwave.live (expires_at) WHERE expires_at IS NOT NULL AND worker IS NULL;
