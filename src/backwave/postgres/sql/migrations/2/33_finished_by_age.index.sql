CREATE INDEX IF NOT EXISTS finished_by_age ON backwave.finished (state, finished_at, (id + 0));
