CREATE OR REPLACE FUNCTION backwave.logged(history backwave.transition[], keep integer, entry backwave.transition)
RETURNS backwave.transition[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN keep = 0 THEN history
        WHEN cardinality(history) < keep THEN history || entry
        ELSE backwave.last_transitions(history, keep - 1) || entry
    END
$$;
