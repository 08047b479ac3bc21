ALTER TABLE backwave.queues
    ADD COLUMN key_rate integer,
    ADD COLUMN key_rate_per bigint,
    ADD COLUMN fair boolean NOT NULL DEFAULT false,
    -- For each priority, and each set of budgets within it, [lap, key] of the last job claimed.
    ADD COLUMN turns jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN declared text;  -- The settings that an app last declared. The store does not read it.
