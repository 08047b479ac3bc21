CREATE INDEX IF NOT EXISTS keys_by_expiry ON backwave.keys (expires_at, (job_ids[1]))
WHERE expires_at IS NOT NULL;
