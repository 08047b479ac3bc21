-- Joining two arrays costs less than adding an element, for which PostgreSQL first unpacks the array.
CREATE OR REPLACE FUNCTION backwave.logged(history backwave.transition[], keep integer, entry backwave.transition)
RETURNS backwave.transition[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN keep = 0 THEN history
        WHEN cardinality(history) < keep THEN history || ARRAY[entry]
        ELSE backwave.last_transitions(history, keep - 1) || entry
    END
$$;
