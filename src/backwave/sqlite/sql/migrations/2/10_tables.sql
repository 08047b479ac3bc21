-- Every statement must do nothing when it is run again, as a script has no IF. So no table gains a
-- column. New facts go in new tables, which also spares a large file any rewrite.

-- The options that version 1 lacks, as a JSON object. Only the jobs that have any have a row, and
-- those that have checkpoints or that a gather made.
CREATE TABLE IF NOT EXISTS backwave_job_options (
    id INTEGER PRIMARY KEY,
    options TEXT NOT NULL,
    expires_at INTEGER  -- As in `options`, but only while the job is unfinished.
);

CREATE INDEX IF NOT EXISTS backwave_job_options_expiry ON backwave_job_options (expires_at)
WHERE expires_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS backwave_queue_options (
    name TEXT PRIMARY KEY,
    key_rate INTEGER,
    key_rate_per INTEGER,
    fair INTEGER NOT NULL DEFAULT 0,
    -- For each priority, and each set of budgets within it, a `Round`.
    turns TEXT NOT NULL DEFAULT '{}',
    declared TEXT,  -- The settings that an app last declared. The store does not read it.
    ranking_after INTEGER  -- The last id passed, while its keyed jobs are moved to follow a new rule.
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS backwave_queue_options_ranking ON backwave_queue_options (ranking_after)
WHERE ranking_after IS NOT NULL;

-- A job that a worker of version 1 would claim wrongly waits here: one with such options, or one
-- with a limit key in a queue that is fair or has a key rate. Its row in `backwave_live` says
-- 'behind' meanwhile, which no such worker claims.
CREATE TABLE IF NOT EXISTS backwave_ranked (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    stage TEXT NOT NULL,  -- 'ready', 'parked', 'last_chance', or 'behind' if it is over budget.
    priority INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    limit_key TEXT,
    name TEXT NOT NULL,
    suspect INTEGER NOT NULL,
    expires_at INTEGER,
    cost TEXT,  -- From a budget's name to an amount.
    budgets TEXT NOT NULL,  -- Those names as a JSON array, or ''.
    hold TEXT  -- Why claims need not look at it: 'early' in a fair queue, or 'over_budget'.
);

CREATE INDEX IF NOT EXISTS backwave_ranked_ready
ON backwave_ranked (queue, priority DESC, budgets, (limit_key IS NULL), due_at) WHERE stage = 'ready';
CREATE INDEX IF NOT EXISTS backwave_ranked_keyed
ON backwave_ranked (queue, priority, budgets, limit_key, due_at)
WHERE stage = 'ready' AND limit_key IS NOT NULL AND hold IS NULL;
CREATE INDEX IF NOT EXISTS backwave_ranked_costed
ON backwave_ranked (budgets, queue, priority) WHERE stage = 'ready' AND cost IS NOT NULL;
CREATE INDEX IF NOT EXISTS backwave_ranked_parked
ON backwave_ranked (queue, limit_key, (cost IS NULL), priority DESC, due_at) WHERE stage = 'parked';
CREATE INDEX IF NOT EXISTS backwave_ranked_last_chance
ON backwave_ranked (queue, priority DESC, due_at) WHERE stage = 'last_chance';
CREATE INDEX IF NOT EXISTS backwave_ranked_held
ON backwave_ranked (hold, queue, due_at) WHERE hold IS NOT NULL;

-- The keys that have parked jobs, and when a claim should next look at each.
CREATE TABLE IF NOT EXISTS backwave_parked_keys (
    queue TEXT,
    key TEXT,
    opens_at INTEGER NOT NULL,
    PRIMARY KEY (queue, key)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS backwave_parked_keys_opening ON backwave_parked_keys (queue, opens_at);

CREATE TABLE IF NOT EXISTS backwave_budgets (
    name TEXT PRIMARY KEY,
    amount INTEGER,
    per INTEGER,
    declared TEXT
) WITHOUT ROWID;

-- What claims have spent of a key's rate, or of a budget, whose `queue` is ''. With the running
-- total, the sum of a window is the difference of two rows.
CREATE TABLE IF NOT EXISTS backwave_spends (
    queue TEXT,
    key TEXT,
    at INTEGER,
    amount INTEGER NOT NULL,
    total INTEGER NOT NULL,
    kept_until INTEGER NOT NULL,
    PRIMARY KEY (queue, key, at)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS backwave_spends_age ON backwave_spends (kept_until);

-- Workers that lost one of several leases, until the others have ended too.
CREATE TABLE IF NOT EXISTS backwave_crashes (worker TEXT PRIMARY KEY) WITHOUT ROWID;

-- How far housekeeping has come through the expired jobs of a state, or through the lapsed keys.
-- Both places are JSON arrays that start with an instant.
CREATE TABLE IF NOT EXISTS backwave_sweeps (
    name TEXT PRIMARY KEY,
    newest TEXT NOT NULL,  -- Everything up to here has been looked at once.
    revisited TEXT NOT NULL  -- What was kept has been looked at again up to here.
) WITHOUT ROWID;

-- A job's steps and waits, found by their keys. An id names a gather, so none is given out twice.
CREATE TABLE IF NOT EXISTS backwave_checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    deadline INTEGER,
    attempt INTEGER NOT NULL,  -- That stored it, or that last had to wait for it.
    children INTEGER,
    is_whole INTEGER NOT NULL DEFAULT true,  -- None of those children has been purged.
    key TEXT NOT NULL,
    kind TEXT NOT NULL,  -- 'step', 'sleep', 'receive' or 'gather'
    state TEXT NOT NULL,  -- 'done', 'waiting' or 'timed_out'
    value TEXT,
    UNIQUE (job_id, key)
);

CREATE TABLE IF NOT EXISTS backwave_signals (
    job_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (job_id, name)
);

-- For a job that `gather` made: the job that called it, that call's checkpoint, and the tree's root.
CREATE TABLE IF NOT EXISTS backwave_children (
    id INTEGER PRIMARY KEY,
    spawner INTEGER NOT NULL,
    gather INTEGER NOT NULL,
    root INTEGER NOT NULL,
    is_live INTEGER NOT NULL DEFAULT 1
);

CREATE INDEX IF NOT EXISTS backwave_children_all ON backwave_children (spawner, gather);
CREATE INDEX IF NOT EXISTS backwave_children_live ON backwave_children (spawner, gather) WHERE is_live;

-- Jobs whose wait may be over, or whose children may need cancelling. `settle` works it off.
CREATE TABLE IF NOT EXISTS backwave_unsettled_waits (job_id INTEGER PRIMARY KEY);

-- Jobs whose output a list leaves unread. SQLite reads all of a text even to tell its length.
CREATE TABLE IF NOT EXISTS backwave_large_outputs (job_id INTEGER PRIMARY KEY);
