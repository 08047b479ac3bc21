CREATE OR REPLACE FUNCTION backwave.logged(history backwave.transition[], keep integer, entry backwave.transition)
RETURNS backwave.transition[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN keep = 0 THEN history
        WHEN cardinality(history) < keep THEN history || entry
        ELSE (history || entry)[cardinality(history) + 2 - keep:]
    END
$$;
