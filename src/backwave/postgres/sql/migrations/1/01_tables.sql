-- Instants and spans are whole microseconds, always given by the caller.
-- The migrator puts the schema's real name wherever "backwave" qualifies another name.

CREATE TABLE backwave.schema_version (
    version integer PRIMARY KEY,
    -- The oldest library schema version that still works on this one.
    serves_from integer NOT NULL
);

CREATE TYPE backwave.job_state AS ENUM (
    'pending', 'awaiting_parents', 'leased', 'succeeded', 'dead_lettered', 'cancelled'
);

CREATE TYPE backwave.stage AS ENUM (
    'ready', 'parked', 'behind', 'last_chance', 'awaiting_parents', 'leased'
);

CREATE TYPE backwave.transition AS (
    at bigint,
    state backwave.job_state,
    attempt integer,
    cause text,
    detail text
);

-- What every writing function is told: the instant, and the store's options.
CREATE TYPE backwave.stamp AS (
    now bigint,
    keep integer,  -- Transitions kept for a job; 0 records none.
    detail boolean,
    hints boolean
);

CREATE SEQUENCE backwave.job_ids AS bigint;

-- A job's anchor. Nothing updates it and only purge deletes it, so a child's open transaction can
-- hold a lock on it without standing in the way of the parent's heartbeats or outcome.
CREATE TABLE backwave.jobs (
    id bigint PRIMARY KEY,
    enqueued_at bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    payload text NOT NULL,
    tags text[],
    context text,
    trace text,
    scheduled_for bigint,
    parents bigint[],
    despite_parents boolean,
    workflow_id bigint,
    workflow text,
    unique_key text,
    unique_until_started boolean,
    limit_key text,
    order_key text
);

CREATE INDEX jobs_workflow ON backwave.jobs (workflow_id) WHERE workflow_id IS NOT NULL;

-- Unfinished jobs. A job's history travels in its row, so a transition costs no row of its own.
CREATE TABLE backwave.live (
    id bigint PRIMARY KEY,
    due_at bigint NOT NULL,
    stage backwave.stage NOT NULL,
    attempt integer NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    suspect boolean NOT NULL DEFAULT false,  -- Its last lease expired.
    has_children boolean NOT NULL DEFAULT false,
    cancel_requested boolean NOT NULL DEFAULT false,
    name text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    -- These four are set while the job is leased, and only then.
    worker text COLLATE "C",
    claim bigint,
    lease_expires bigint,
    max_attempts integer,
    started_at bigint,
    unmet_parents integer,
    unique_key text COLLATE "C",
    limit_key text COLLATE "C",
    order_key text COLLATE "C",
    progress text,
    history backwave.transition[] NOT NULL
);

CREATE INDEX live_ready ON backwave.live (queue, due_at, id) WHERE stage = 'ready';
CREATE INDEX live_leased ON backwave.live (queue, lease_expires) WHERE stage = 'leased';
CREATE INDEX live_parked ON backwave.live (queue, limit_key, due_at, id) WHERE stage = 'parked';
CREATE INDEX live_last_chance ON backwave.live (queue, due_at, id) WHERE stage = 'last_chance';
CREATE INDEX live_ordered ON backwave.live (queue, order_key, (id + 0)) WHERE order_key IS NOT NULL;
CREATE INDEX live_cancelling ON backwave.live (worker) WHERE cancel_requested;

CREATE TABLE backwave.finished (
    id bigint PRIMARY KEY,
    finished_at bigint NOT NULL,
    due_at bigint NOT NULL,
    state backwave.job_state NOT NULL,
    attempt integer NOT NULL,
    failures integer NOT NULL,
    name text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    started_at bigint,
    cause text,
    error text,
    output text,
    progress text,
    history backwave.transition[] NOT NULL
);

CREATE INDEX finished_age ON backwave.finished (state, finished_at);
-- Serves every filter of a listing. It holds an expression so that no lookup by id can choose it.
CREATE INDEX finished_listing ON backwave.finished (name, queue, state, (id + 0));
-- Groups dead letters by error without reading their rows, and lists one group.
CREATE INDEX finished_errors ON backwave.finished (error, (id + 0))
INCLUDE (id, name, queue, finished_at) WHERE state = 'dead_lettered';

-- The wire name and queue are here so that a listing can filter a tag's jobs without visiting them.
CREATE TABLE backwave.tags (
    tag text COLLATE "C",
    job_id bigint,
    name text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    PRIMARY KEY (tag, job_id) INCLUDE (name, queue)
);

CREATE TABLE backwave.edges (
    parent bigint,
    child bigint,
    met boolean NOT NULL DEFAULT false,
    PRIMARY KEY (parent, child)
);

-- Enqueues and outcomes only append to these two; `settle` works them off after the commit.
CREATE TABLE backwave.unsettled_edges (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    parent bigint NOT NULL,
    child bigint NOT NULL
);

CREATE TABLE backwave.unsettled_orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue text COLLATE "C" NOT NULL,
    order_key text COLLATE "C" NOT NULL
);

CREATE TABLE backwave.order_holders (
    queue text COLLATE "C",
    order_key text COLLATE "C",
    job_id bigint NOT NULL,
    PRIMARY KEY (queue, order_key)
);

CREATE TABLE backwave.keys (
    scope text COLLATE "C",  -- 'workflow', 'idempotency' or 'unique'
    name text COLLATE "C",
    key text COLLATE "C",
    job_ids bigint[] NOT NULL,
    expires_at bigint,  -- Null for a unique key, which its job deletes.
    PRIMARY KEY (scope, name, key)
);

CREATE INDEX keys_expiry ON backwave.keys (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE backwave.queues (
    name text COLLATE "C" PRIMARY KEY,
    paused boolean NOT NULL DEFAULT false,
    job_limit integer,
    key_limit integer,
    rate integer,
    rate_per bigint,
    rate_used bigint NOT NULL DEFAULT 0  -- The sum of the queue's rows in `starts`.
);

-- The claims of a rate-limited queue that are still inside its window.
CREATE TABLE backwave.starts (
    queue text COLLATE "C",
    at bigint,
    jobs integer NOT NULL,
    PRIMARY KEY (queue, at)
);

-- Each batch of outcomes appends here, so no row is hot. Housekeeping folds the rows into the next
-- two tables. `jobs` is negative when finished jobs are purged or retried.
CREATE TABLE backwave.tallies (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    state backwave.job_state NOT NULL,
    jobs bigint NOT NULL,
    attempts bigint NOT NULL DEFAULT 0,
    failures bigint NOT NULL DEFAULT 0,
    waited bigint NOT NULL DEFAULT 0  -- Milliseconds from due to claimed, over `attempts`.
);

CREATE TABLE backwave.totals (
    name text COLLATE "C",
    queue text COLLATE "C",
    state backwave.job_state,
    jobs bigint NOT NULL,
    PRIMARY KEY (name, queue, state)
);

CREATE TABLE backwave.minutes (
    at bigint,
    queue text COLLATE "C",
    succeeded bigint NOT NULL,
    dead_lettered bigint NOT NULL,
    cancelled bigint NOT NULL,
    attempts bigint NOT NULL,
    failures bigint NOT NULL,
    waited bigint NOT NULL,
    PRIMARY KEY (at, queue)
);

CREATE TABLE backwave.schedules (
    name text COLLATE "C" PRIMARY KEY,
    revision bigint NOT NULL,
    definition text NOT NULL,
    in_code boolean NOT NULL,
    paused boolean NOT NULL,
    passed bigint NOT NULL,  -- Every tick up to here has been run or skipped.
    next_at bigint,
    last_job_id bigint,
    skipped text NOT NULL
);

CREATE INDEX schedules_due ON backwave.schedules (next_at, name) WHERE NOT in_code;

CREATE TABLE backwave.observers (
    name text COLLATE "C" PRIMARY KEY,
    states backwave.job_state[] NOT NULL
);

-- A delivery carries its own copy of the transition, so trimming and purging cannot lose it.
CREATE TABLE backwave.deliveries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    observer text COLLATE "C" NOT NULL,
    due_at bigint NOT NULL,
    tries integer NOT NULL DEFAULT 0,
    job_id bigint NOT NULL,
    name text NOT NULL,
    queue text NOT NULL,
    transition backwave.transition NOT NULL
);

CREATE INDEX deliveries_due ON backwave.deliveries (observer, due_at, id);

CREATE TABLE backwave.workers (
    id text COLLATE "C" PRIMARY KEY,
    expires_at bigint NOT NULL,
    description text NOT NULL
);

CREATE VIEW backwave.job_rows AS
SELECT
    j.id, j.name, j.queue,
    coalesce(
        f.state,
        CASE l.stage
            WHEN 'leased' THEN 'leased'
            WHEN 'awaiting_parents' THEN 'awaiting_parents'
            ELSE 'pending'
        END::backwave.job_state
    ) AS state,
    l.stage,
    coalesce(l.attempt, f.attempt) AS attempt,
    coalesce(l.failures, f.failures) AS failures,
    j.payload, f.output, f.error, j.tags, j.parents, j.despite_parents, j.context,
    coalesce(l.progress, f.progress) AS progress,
    j.enqueued_at,
    coalesce(l.due_at, f.due_at) AS due_at,
    j.scheduled_for,
    coalesce(l.started_at, f.started_at) AS started_at,
    f.finished_at, l.worker, l.lease_expires,
    coalesce(l.cancel_requested, false) AS cancel_requested,
    j.workflow_id, j.unique_key, j.limit_key, j.order_key
FROM backwave.jobs j
LEFT JOIN LATERAL (SELECT * FROM backwave.live WHERE id = j.id LIMIT 1) l ON true
LEFT JOIN LATERAL (SELECT * FROM backwave.finished WHERE id = j.id LIMIT 1) f ON true;
