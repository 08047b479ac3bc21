-- name: add_versions
CREATE TABLE IF NOT EXISTS backwave_schema_version (
    version INTEGER PRIMARY KEY,
    serves_from INTEGER NOT NULL  -- The oldest library schema version that still works on this one.
);

-- name: lock
-- It changes nothing. It makes a driver that begins lazily begin, and it takes the write lock before
-- any read, when SQLite can still wait for it.
UPDATE backwave_schema_version SET version = version WHERE false;

-- name: has_versions
SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'backwave_schema_version');

-- name: newest
SELECT version, serves_from FROM backwave_schema_version ORDER BY version DESC LIMIT 1;

-- name: files
PRAGMA database_list;
