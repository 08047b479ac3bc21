-- Installs or upgrades the backwave schema. It is one statement, so it applies whole or not at all,
-- and it does nothing where the schema is up to date.
DO $migration$
DECLARE
    v_found integer := 0;
    v_lock_timeout text := current_setting('lock_timeout');
    v_old oid[];
    v_text text;
BEGIN
    IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE 'backwave needs a database whose encoding is UTF8';
    END IF;
    PERFORM pg_advisory_xact_lock({lock});

    IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = '{schema}') THEN
        CREATE SCHEMA "{schema}";
    ELSIF EXISTS (
        SELECT FROM pg_catalog.pg_tables WHERE schemaname = '{schema}' AND tablename = 'schema_version'
    ) THEN
        SELECT coalesce(max(version), 0) INTO v_found FROM backwave.schema_version;
    END IF;
    IF to_regclass('backwave.migration_steps') IS NOT NULL THEN
        SELECT min(version || '/' || name) INTO v_text FROM backwave.migration_steps
        WHERE version <= {target} AND checksum <> ALL (ARRAY[{checksums}]::text[]);
        IF v_text IS NOT NULL THEN
            RAISE USING MESSAGE = replace('{edited}', '$', v_text);
        END IF;
    END IF;
    IF v_found >= {target} THEN
        RETURN;
    END IF;

    v_old := ARRAY(
        SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = '"{schema}"'::regnamespace
        UNION ALL
        SELECT oid FROM pg_catalog.pg_proc WHERE pronamespace = '"{schema}"'::regnamespace
    );
    -- Enqueues and workers queue up behind a change that waits for its lock, so each wait is
    -- short. It is below deadlock_timeout, so this gives way, and not an application's commit.
    FOR v_try IN 1..{tries} LOOP
        BEGIN
            PERFORM set_config('lock_timeout', '{lock_timeout}', true);
{steps}
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF v_try = {tries} THEN
                RAISE;
            ELSIF EXISTS (
                SELECT FROM pg_catalog.pg_stat_progress_create_index
                WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))
                    AND relid = to_regclass('backwave.live')
            ) THEN
                RAISE lock_not_available USING MESSAGE =
                    'Another migrator is building an index, and waits for this transaction to end';
            END IF;
            PERFORM pg_sleep({pause} * (0.5 + random()));
        END;
    END LOOP;
    IF v_found > 0 THEN
{inherit_rights}
    END IF;
    PERFORM set_config('lock_timeout', v_lock_timeout, true);
END $migration$;
