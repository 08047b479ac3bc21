-- Installs or upgrades the backwave schema. It is one statement, so it applies whole or not at all,
-- and it does nothing where the schema is up to date.
DO $migration$
DECLARE
    v_found integer := 0;
    v_lock_timeout text := current_setting('lock_timeout');
BEGIN
    IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE 'backwave needs a database whose encoding is UTF8';
    END IF;
    PERFORM pg_advisory_xact_lock({lock});
    -- Workers queue up behind a change to a table that is waiting for its lock. The wait is
    -- shorter than deadlock_timeout, so it is this that gives way, and not an application's commit.
    PERFORM set_config('lock_timeout', '500ms', true);

    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '{schema}') THEN
        CREATE SCHEMA "{schema}";
    ELSIF EXISTS (
        SELECT FROM pg_catalog.pg_tables WHERE schemaname = '{schema}' AND tablename = 'schema_version'
    ) THEN
        SELECT coalesce(max(version), 0) INTO v_found FROM backwave.schema_version;
    END IF;
{steps}
    PERFORM set_config('lock_timeout', v_lock_timeout, true);
END $migration$;
