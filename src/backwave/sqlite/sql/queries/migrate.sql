-- name: add_versions
CREATE TABLE IF NOT EXISTS backwave_schema_version (
    version INTEGER PRIMARY KEY,
    serves_from INTEGER NOT NULL  -- The oldest library schema version that still works on this one.
);

-- name: lock
-- It changes nothing. It makes a driver that begins lazily begin, and it takes the write lock before
-- any read, when SQLite can still wait for it.
UPDATE backwave_schema_version SET version = version WHERE false;

-- name: add_steps
CREATE TABLE IF NOT EXISTS backwave_migration_steps (
    version INTEGER,
    name TEXT,
    checksum TEXT NOT NULL,
    done INTEGER NOT NULL,
    next_id INTEGER NOT NULL,  -- Where a backfill goes on.
    PRIMARY KEY (version, name)
);

-- name: has_table
SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = :name);

-- name: recorded
SELECT version, name, checksum, done, next_id FROM backwave_migration_steps;

-- name: batch_end
-- The id at which the next batch of a backfill starts, if there is one, and the newest id.
SELECT
    (SELECT id FROM backwave_jobs WHERE id >= :first ORDER BY id LIMIT 1 OFFSET :size),
    (SELECT max(id) FROM backwave_jobs);

-- name: newest
SELECT version, serves_from FROM backwave_schema_version ORDER BY version DESC LIMIT 1;

-- name: files
PRAGMA database_list;
