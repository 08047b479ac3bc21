-- For each session that is changing an index of the schema: its process id, its phase, how far
-- that has come, and the sessions that it waits for.
SELECT DISTINCT
    l.pid, p.phase,
    coalesce(
        100 * p.blocks_done / nullif(p.blocks_total, 0),
        100 * p.tuples_done / nullif(p.tuples_total, 0)
    ),
    array_to_string(pg_blocking_pids(l.pid), ', ')
FROM pg_catalog.pg_locks l
JOIN pg_catalog.pg_class c ON c.oid = l.relation
JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
LEFT JOIN pg_catalog.pg_stat_progress_create_index p ON p.pid = l.pid
WHERE l.mode = 'ShareUpdateExclusiveLock' AND a.datname = current_database()
    AND c.relnamespace = '"{schema}"'::regnamespace AND a.usename IS NOT NULL
