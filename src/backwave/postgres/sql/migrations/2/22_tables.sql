-- An enqueue that met a waiting job's `unique_until="started"` key inside its caller's transaction.
-- It is tried again after the commit, unless that job's claim has seen the commit.
CREATE TABLE backwave.repeats (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    name text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    request jsonb NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = true,
    vacuum_truncate = false
);

CREATE INDEX repeats_key ON backwave.repeats (name, key);
CREATE INDEX repeats_xid ON backwave.repeats (xid, id);

-- Workers that lost one of several leases, until the others have ended too.
CREATE TABLE backwave.crashes (worker text COLLATE "C" PRIMARY KEY);

-- How far housekeeping has come through the expired jobs of a state, or through the lapsed keys.
-- Both places are [instant, id].
CREATE TABLE backwave.sweeps (
    name text COLLATE "C" PRIMARY KEY,
    newest bigint[] NOT NULL,  -- Everything up to here has been looked at once.
    revisited bigint[] NOT NULL  -- What was kept has been looked at again up to here.
) WITH (fillfactor = 20);

-- The keys that have parked jobs, and when a claim should next look at each.
CREATE TABLE backwave.parked_keys (
    queue text COLLATE "C",
    key text COLLATE "C",
    opens_at bigint NOT NULL,
    PRIMARY KEY (queue, key)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE INDEX parked_keys_opening ON backwave.parked_keys (queue, opens_at, key);

CREATE TABLE backwave.budgets (
    name text COLLATE "C" PRIMARY KEY,
    amount bigint,
    per bigint,
    declared text
) WITH (fillfactor = 20);

-- What claims have spent of a key's rate, or of a budget, whose `queue` is ''. With the running
-- total, the sum of a window is the difference of two rows.
CREATE TABLE backwave.spends (
    queue text COLLATE "C",
    key text COLLATE "C",
    at bigint,
    amount bigint NOT NULL,
    total numeric NOT NULL,
    kept_until bigint NOT NULL,
    PRIMARY KEY (queue, key, at)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);

CREATE INDEX spends_age ON backwave.spends (kept_until);
