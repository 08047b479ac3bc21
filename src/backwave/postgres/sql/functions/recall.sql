-- What this session was told to `remember`, or null. It is only ever a place from which to search.
-- Unlike a row, it leaves no dead versions. It is undone by a rollback, is true for any client of a
-- pooler, and does not follow a dump to a server whose transaction ids are others.
CREATE OR REPLACE FUNCTION backwave.recall(p_name text) RETURNS text
LANGUAGE sql AS $$
    SELECT nullif(current_setting({memory_name}, true), '')
$$;
