-- A busy table has many dead rows between two vacuums, so they matter only if none came lately.
SELECT
    quote_ident(schemaname) || '.' || relname, n_live_tup, n_dead_tup, pg_relation_size(relid),
    coalesce(greatest(last_vacuum, last_autovacuum) < clock_timestamp() - interval '5 minutes', true)
FROM pg_stat_user_tables WHERE schemaname = %s ORDER BY relname
