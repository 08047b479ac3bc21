ALTER TABLE backwave.live
    ADD COLUMN priority smallint NOT NULL DEFAULT 0,
    ADD COLUMN expires_at bigint,
    ADD COLUMN cost jsonb,  -- From a budget's name to an amount.
    ADD COLUMN budgets text COLLATE "C" NOT NULL DEFAULT '',  -- Those names, as a JSON array.
    -- Why claims need not look at it: 'early' in a fair queue, 'over_budget', or 'retried' while it
    -- waits for its order key again.
    ADD COLUMN hold text COLLATE "C",
    ADD COLUMN durable boolean NOT NULL DEFAULT false,  -- It has checkpoints.
    -- The transaction that last made it ready or moved it forward, unless that was its enqueue.
    ADD COLUMN readied bigint,
    -- If it was handed its order key: no other job of the key has an id up to this, but one retried.
    ADD COLUMN order_floor bigint,
    ADD COLUMN spawner bigint,
    ADD COLUMN gather bigint;
