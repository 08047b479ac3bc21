-- Whatever holds vacuum back, oldest first: what it is, its age in seconds if that can be seen, its
-- age in transactions, and how to end it. No statement's text is read, as it may hold a secret.
SELECT
    format(
        'The transaction of pid %s (%s)', pid,
        concat_ws(', ', 'role ' || usename, nullif(application_name, ''), state)
    ),
    extract(epoch FROM clock_timestamp() - xact_start)::float8,
    greatest(age(backend_xmin), age(backend_xid)) AS xid_age,
    format('SELECT pg_terminate_backend(%s);', pid)
FROM pg_stat_activity
WHERE pid <> pg_backend_pid() AND usename IS NOT NULL AND (
    backend_xid IS NOT NULL
    OR backend_xmin IS NOT NULL AND coalesce(datname = current_database(), true)
)
UNION ALL
SELECT
    format('Prepared transaction %L', gid),
    extract(epoch FROM clock_timestamp() - prepared)::float8,
    age(transaction),
    format('ROLLBACK PREPARED %L;', gid)
FROM pg_prepared_xacts
UNION ALL
SELECT
    format('The snapshot of replication slot %L', slot_name), NULL, age(xmin),
    format('SELECT pg_drop_replication_slot(%L);', slot_name)
FROM pg_replication_slots WHERE xmin IS NOT NULL
ORDER BY xid_age DESC LIMIT 10
