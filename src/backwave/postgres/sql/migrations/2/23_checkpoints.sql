-- A job's steps and waits, found by their keys.
CREATE TABLE backwave.checkpoints (
    id bigint GENERATED ALWAYS AS IDENTITY,
    job_id bigint,
    at bigint NOT NULL,
    deadline bigint,
    attempt integer NOT NULL,  -- That stored it, or that last had to wait for it.
    children integer,
    key text COLLATE "C",
    kind text NOT NULL,  -- 'step', 'sleep', 'receive' or 'gather'
    state text NOT NULL,  -- 'done', 'waiting' or 'timed_out'
    value text,
    PRIMARY KEY (job_id, key)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE TABLE backwave.signals (
    job_id bigint,
    at bigint NOT NULL,
    name text COLLATE "C",
    value text NOT NULL,
    PRIMARY KEY (job_id, name)
);

-- Jobs whose wait may be over, or whose children may need cancelling. Signals and outcomes only
-- append here, so they take no lock that a long transaction would keep. `settle` works it off.
CREATE TABLE backwave.unsettled_waits (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    job_id bigint NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 2000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = true,
    vacuum_truncate = false
);

CREATE INDEX unsettled_waits_xid ON backwave.unsettled_waits (xid, id);

CREATE VIEW backwave.children AS
SELECT id, spawner, gather, root FROM backwave.jobs WHERE spawner IS NOT NULL;
