-- Whether the index is valid (null if there is none), whether anyone is building or dropping an
-- index of the schema, and who last set out to build this one.
SELECT
    (SELECT indisvalid FROM pg_catalog.pg_index WHERE indexrelid = to_regclass('backwave.{index}')),
    EXISTS (
        SELECT FROM pg_catalog.pg_locks l
        JOIN pg_catalog.pg_class c ON c.oid = l.relation
        JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
        WHERE l.mode = 'ShareUpdateExclusiveLock' AND a.datname = current_database()
            AND c.relnamespace = '"{schema}"'::regnamespace
            AND a.usename IS NOT NULL  -- Autovacuum has no user, and yields by itself.
    ),
    (SELECT builder FROM backwave.migration_steps WHERE version = {version} AND name = '{name}')
