CREATE OR REPLACE FUNCTION backwave.has(sorted bigint[], id bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(sorted[width_bucket(id, sorted)] = id, false)
$$;
