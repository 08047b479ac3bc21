-- Each kind of right that is missing: the rights, what to grant them on, and where they are missing.
WITH own AS (
    SELECT oid, quote_ident(nspname) AS name FROM pg_namespace WHERE nspname = %(schema)s
), missing (place, rights, scope, name) AS (
    SELECT 1, 'USAGE', 'SCHEMA ', 'schema ' || name FROM own
    WHERE NOT has_schema_privilege(oid, 'USAGE')
    UNION ALL
    SELECT 2, action, 'ALL TABLES IN SCHEMA ', relname::text
    FROM own JOIN pg_class c ON relnamespace = own.oid,
        unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) action
    WHERE CASE WHEN relkind IN ('r', 'v') THEN NOT has_table_privilege(c.oid, action) END
        AND (action = 'SELECT' OR relkind = 'r' AND relname <> 'schema_version')
    UNION ALL
    SELECT 3, 'USAGE', 'ALL SEQUENCES IN SCHEMA ', relname::text
    FROM own JOIN pg_class c ON relnamespace = own.oid
    WHERE CASE WHEN relname = 'job_ids' THEN NOT has_sequence_privilege(c.oid, 'USAGE') END
    UNION ALL
    SELECT 4, 'EXECUTE', 'ALL FUNCTIONS IN SCHEMA ', proname::text
    FROM own JOIN pg_proc p ON pronamespace = own.oid
    WHERE NOT (prosecdef OR has_function_privilege(p.oid, 'EXECUTE'))
)
SELECT
    string_agg(DISTINCT rights, ', '),
    scope || (SELECT name FROM own),
    array_to_string((array_agg(DISTINCT name))[:3], ', ')
        || CASE WHEN count(DISTINCT name) > 3 THEN ' and more' ELSE '' END
FROM missing GROUP BY place, scope ORDER BY place
