CREATE INDEX IF NOT EXISTS jobs_children ON backwave.jobs (spawner, gather, (id + 0))
WHERE spawner IS NOT NULL;
