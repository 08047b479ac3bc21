"""A schema as the database itself describes it, with none of the product's queries."""

import sqlite3
from contextlib import closing

import psycopg

_POSTGRES = """
    WITH relations AS (SELECT * FROM pg_class WHERE relnamespace = 'backwave'::regnamespace),
    functions AS (SELECT * FROM pg_proc WHERE pronamespace = 'backwave'::regnamespace),
    types AS (SELECT * FROM pg_type WHERE typnamespace = 'backwave'::regnamespace),
    owned (name, owner, acl) AS (
        SELECT relname::text, relowner, coalesce(
            relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner)
        )
        FROM relations
        UNION ALL
        SELECT oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM functions
        UNION ALL
        SELECT 'type ' || typname, typowner, coalesce(typacl, acldefault('T', typowner)) FROM types
    )
    SELECT 'relation', relname::text, concat_ws(' ', relkind, relpersistence, reloptions,
        (SELECT reloptions FROM pg_class WHERE oid = r.reltoastrelid))
    FROM relations r
    UNION ALL
    SELECT 'column', relname || '.' || attname, concat_ws(
        ' ', row_number() OVER (PARTITION BY relname ORDER BY attnum),
        format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull, attidentity,
        attstorage, attstattarget, attoptions, pg_get_expr(adbin, adrelid)
    )
    FROM relations r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL
    SELECT 'index', relname, concat_ws(' ', pg_get_indexdef(oid), indisvalid, indisready)
    FROM relations JOIN pg_index ON indexrelid = oid
    UNION ALL
    SELECT 'constraint', conname, pg_get_constraintdef(oid)
    FROM pg_constraint WHERE connamespace = 'backwave'::regnamespace
    UNION ALL
    SELECT 'view', relname, pg_get_viewdef(oid) FROM relations WHERE relkind = 'v'
    UNION ALL
    SELECT 'trigger', tgname, pg_get_triggerdef(t.oid)
    FROM pg_trigger t JOIN relations r ON tgrelid = r.oid
    UNION ALL
    SELECT 'function', oid::regprocedure::text, pg_get_functiondef(oid) FROM functions
    UNION ALL
    SELECT 'enum', typname, string_agg(enumlabel, ' ' ORDER BY enumsortorder)
    FROM types t JOIN pg_enum ON enumtypid = t.oid GROUP BY typname
    UNION ALL
    SELECT 'owner', name, owner::regrole::text FROM owned
    UNION ALL
    SELECT 'grants', name, string_agg(item::text, ' ' ORDER BY item::text)
    FROM owned, unnest(acl) item GROUP BY name
"""
_SQLITE = "SELECT type, name, sql FROM sqlite_master"


def query(url, sql):
    """Tables are named as on PostgreSQL."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)) as connection:
            return connection.execute(sql.replace("backwave.", "backwave_")).fetchall()
    with psycopg.connect(url) as connection:
        return connection.execute(sql).fetchall()


def run_script(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(script)


def describe(url):
    """Maps the kind and name of everything in the schema to its definition."""
    rows = query(url, _SQLITE if url.startswith("sqlite") else _POSTGRES)
    versions = query(url, "SELECT * FROM backwave.schema_version ORDER BY version")
    return {(kind, name): definition for kind, name, definition in rows} | {"versions": versions}
