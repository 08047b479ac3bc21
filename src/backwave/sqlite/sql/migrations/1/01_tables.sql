-- Instants and spans are whole microseconds, always given by the caller. Lists are JSON arrays, and
-- a history is a list of [at, state, attempt, cause, detail].
-- The file may be the application's own, so nothing here needs a recent SQLite to be read.

-- One row. An id is never given out again, whatever has been purged.
CREATE TABLE IF NOT EXISTS backwave_job_ids (
    last INTEGER NOT NULL
);

INSERT INTO backwave_job_ids SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM backwave_job_ids);

-- What never changes about a job. Only purge deletes it.
CREATE TABLE IF NOT EXISTS backwave_jobs (
    id INTEGER PRIMARY KEY,
    enqueued_at INTEGER NOT NULL,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    tags TEXT,
    context TEXT,
    trace TEXT,
    scheduled_for INTEGER,
    parents TEXT,
    despite_parents INTEGER,
    workflow_id INTEGER,
    workflow TEXT,
    unique_key TEXT,
    unique_until_started INTEGER,
    limit_key TEXT,
    order_key TEXT,
    payload TEXT NOT NULL  -- Last, so that reading another column follows no overflow page.
);

CREATE INDEX IF NOT EXISTS backwave_jobs_workflow ON backwave_jobs (workflow_id)
WHERE workflow_id IS NOT NULL;

-- Unfinished jobs. Every index of a table with an integer key ends in that key.
CREATE TABLE IF NOT EXISTS backwave_live (
    id INTEGER PRIMARY KEY,
    due_at INTEGER NOT NULL,
    stage TEXT NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    suspect INTEGER NOT NULL DEFAULT 0,  -- Its last lease expired.
    has_children INTEGER NOT NULL DEFAULT 0,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    -- These four are set while the job is leased, and only then.
    worker TEXT,
    claim INTEGER,
    lease_expires INTEGER,
    max_attempts INTEGER,
    started_at INTEGER,
    unmet_parents INTEGER,
    unique_key TEXT,
    limit_key TEXT,
    order_key TEXT,
    progress TEXT,
    history TEXT NOT NULL
);

CREATE INDEX IF NOT EXISTS backwave_live_ready ON backwave_live (queue, due_at)
WHERE stage = 'ready';
CREATE INDEX IF NOT EXISTS backwave_live_leased ON backwave_live (queue, lease_expires)
WHERE stage = 'leased';
CREATE INDEX IF NOT EXISTS backwave_live_parked ON backwave_live (queue, limit_key, due_at)
WHERE stage = 'parked';
CREATE INDEX IF NOT EXISTS backwave_live_last_chance ON backwave_live (queue, due_at)
WHERE stage = 'last_chance';
CREATE INDEX IF NOT EXISTS backwave_live_ordered ON backwave_live (queue, order_key)
WHERE order_key IS NOT NULL;
CREATE INDEX IF NOT EXISTS backwave_live_cancelling ON backwave_live (worker)
WHERE cancel_requested;

CREATE TABLE IF NOT EXISTS backwave_finished (
    id INTEGER PRIMARY KEY,
    finished_at INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    state TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    started_at INTEGER,
    cause TEXT,
    error TEXT,
    progress TEXT,
    output TEXT,
    history TEXT NOT NULL
);

CREATE INDEX IF NOT EXISTS backwave_finished_age ON backwave_finished (state, finished_at);
CREATE INDEX IF NOT EXISTS backwave_finished_listing ON backwave_finished (name, queue, state);
CREATE INDEX IF NOT EXISTS backwave_finished_errors
ON backwave_finished (error, id, name, queue, finished_at, state) WHERE state = 'dead_lettered';

-- The wire name and queue are here so that a listing can filter a tag's jobs without visiting them.
CREATE TABLE IF NOT EXISTS backwave_tags (
    tag TEXT,
    job_id INTEGER,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (tag, job_id)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS backwave_edges (
    parent INTEGER,
    child INTEGER,
    met INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (parent, child)
) WITHOUT ROWID;

-- Enqueues and outcomes only append to these two; `settle` works them off in bounded batches.
CREATE TABLE IF NOT EXISTS backwave_unsettled_edges (
    id INTEGER PRIMARY KEY,
    parent INTEGER NOT NULL,
    child INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS backwave_unsettled_orders (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    order_key TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS backwave_order_holders (
    queue TEXT,
    order_key TEXT,
    job_id INTEGER NOT NULL,
    PRIMARY KEY (queue, order_key)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS backwave_keys (
    scope TEXT,  -- 'workflow', 'idempotency' or 'unique'
    name TEXT,
    key TEXT,
    job_ids TEXT NOT NULL,
    expires_at INTEGER,  -- Null for a unique key, which its job deletes.
    PRIMARY KEY (scope, name, key)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS backwave_keys_expiry ON backwave_keys (expires_at)
WHERE expires_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS backwave_queues (
    name TEXT PRIMARY KEY,
    paused INTEGER NOT NULL DEFAULT 0,
    job_limit INTEGER,
    key_limit INTEGER,
    rate INTEGER,
    rate_per INTEGER,
    rate_used INTEGER NOT NULL DEFAULT 0  -- The sum of the queue's rows in `backwave_starts`.
) WITHOUT ROWID;

-- The claims of a rate-limited queue that are still inside its window.
CREATE TABLE IF NOT EXISTS backwave_starts (
    queue TEXT,
    at INTEGER,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (queue, at)
) WITHOUT ROWID;

-- How many rows `backwave_finished` has of each kind.
CREATE TABLE IF NOT EXISTS backwave_totals (
    name TEXT,
    queue TEXT,
    state TEXT,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (name, queue, state)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS backwave_minutes (
    at INTEGER,
    queue TEXT,
    succeeded INTEGER NOT NULL,
    dead_lettered INTEGER NOT NULL,
    cancelled INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    waited INTEGER NOT NULL,  -- Milliseconds from due to claimed, over `attempts`.
    PRIMARY KEY (at, queue)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS backwave_schedules (
    name TEXT PRIMARY KEY,
    revision INTEGER NOT NULL,
    definition TEXT NOT NULL,
    in_code INTEGER NOT NULL,
    paused INTEGER NOT NULL,
    passed INTEGER NOT NULL,  -- Every tick up to here has been run or skipped.
    next_at INTEGER,
    last_job_id INTEGER,
    skipped TEXT NOT NULL
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS backwave_schedules_due ON backwave_schedules (next_at, name)
WHERE NOT in_code;

CREATE TABLE IF NOT EXISTS backwave_observers (
    name TEXT PRIMARY KEY,
    states TEXT NOT NULL
) WITHOUT ROWID;

-- A delivery carries its own copy of the transition, so trimming and purging cannot lose it.
-- Its id is never reused, or a late acknowledgement could delete a newer delivery.
CREATE TABLE IF NOT EXISTS backwave_deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    observer TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    job_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    queue TEXT NOT NULL,
    transition TEXT NOT NULL
);

CREATE INDEX IF NOT EXISTS backwave_deliveries_due ON backwave_deliveries (observer, due_at);

-- A row is written once: a worker counts as alive while its process exists.
CREATE TABLE IF NOT EXISTS backwave_workers (
    id TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    description TEXT NOT NULL
) WITHOUT ROWID;

CREATE VIEW IF NOT EXISTS backwave_job_rows AS
SELECT
    j.id, j.name, j.queue,
    coalesce(
        f.state,
        CASE WHEN l.stage IN ('leased', 'awaiting_parents') THEN l.stage ELSE 'pending' END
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
    coalesce(l.cancel_requested, 0) AS cancel_requested,
    j.workflow_id, j.unique_key, j.limit_key, j.order_key
FROM backwave_jobs j
LEFT JOIN backwave_live l ON l.id = j.id
LEFT JOIN backwave_finished f ON f.id = j.id;
