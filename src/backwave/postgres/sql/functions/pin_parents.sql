-- Keeps the parents from being purged, and returns those that exist, sorted.
CREATE OR REPLACE FUNCTION backwave.pin_parents(p_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN ARRAY(SELECT id FROM backwave.jobs WHERE id = ANY (p_ids) ORDER BY id FOR KEY SHARE);
    END IF;
    BEGIN
        RETURN ARRAY(SELECT id FROM backwave.jobs WHERE id = ANY (p_ids) ORDER BY id FOR KEY SHARE);
    EXCEPTION WHEN serialization_failure THEN
        -- One was purged after the snapshot was taken. Halve the list to find out which.
        IF cardinality(p_ids) = 1 THEN
            RETURN '{}';
        END IF;
        RETURN backwave.pin_parents(p_ids[:cardinality(p_ids) / 2])
            || backwave.pin_parents(p_ids[cardinality(p_ids) / 2 + 1:]);
    END;
END $$;
