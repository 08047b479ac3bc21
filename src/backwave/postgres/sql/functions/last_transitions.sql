-- The last `p_count` of a history. Its latest failure takes the oldest place rather than be lost.
CREATE OR REPLACE FUNCTION backwave.last_transitions(p_history backwave.transition[], p_count integer)
RETURNS backwave.transition[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    v_first integer := cardinality(p_history) + 1 - p_count;
BEGIN
    FOR n IN REVERSE cardinality(p_history)..1 LOOP
        CONTINUE WHEN coalesce((p_history[n]).cause NOT IN ('error', 'timeout', 'lease_expired'), true);
        IF n < v_first AND p_count > 1 THEN
            RETURN p_history[n] || p_history[v_first + 1:];
        END IF;
        EXIT;
    END LOOP;
    RETURN p_history[v_first:];
END $$;
