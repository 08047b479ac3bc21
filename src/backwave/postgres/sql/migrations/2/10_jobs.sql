-- Each table has a step of its own, so that no step waits for one lock while it holds another.
ALTER TABLE backwave.jobs
    ADD COLUMN priority smallint,
    ADD COLUMN expires_at bigint,
    ADD COLUMN cost jsonb,
    ADD COLUMN debounce_until bigint;
