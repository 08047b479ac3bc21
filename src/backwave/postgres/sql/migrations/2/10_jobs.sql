-- Each table has a step of its own, so that no step waits for one lock while it holds another.
ALTER TABLE backwave.jobs
    ADD COLUMN priority smallint,
    ADD COLUMN expires_at bigint,
    ADD COLUMN cost jsonb,
    ADD COLUMN debounce_until bigint,
    -- For a job that `gather` made: the job that called it, that call's checkpoint, and the tree's root.
    ADD COLUMN spawner bigint,
    ADD COLUMN gather bigint,
    ADD COLUMN root bigint;
