ALTER TABLE backwave.live
    ADD COLUMN priority smallint NOT NULL DEFAULT 0,
    ADD COLUMN expires_at bigint,
    ADD COLUMN cost jsonb,  -- From a budget's name to an amount.
    ADD COLUMN budgets text COLLATE "C" NOT NULL DEFAULT '',  -- Those names, as a JSON array.
    -- Why claims need not look at it: 'early' in a fair queue, or 'over_budget'.
    ADD COLUMN hold text COLLATE "C",
    ADD COLUMN durable boolean NOT NULL DEFAULT false,  -- It has checkpoints.
    ADD COLUMN spawner bigint,
    ADD COLUMN gather bigint;
