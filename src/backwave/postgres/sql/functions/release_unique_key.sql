CREATE OR REPLACE FUNCTION backwave.release_unique_key(p_name text, p_key text, p_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.keys
    WHERE scope = 'unique' AND name = p_name AND key = p_key AND job_ids = ARRAY[p_id];
    IF FOUND THEN
        -- The job starts after these have committed, or else an operator has ended it.
        DELETE FROM backwave.repeats WHERE id = ANY (ARRAY(
            SELECT id FROM backwave.repeats WHERE name = p_name AND key = p_key FOR UPDATE SKIP LOCKED
        ));
    END IF;
END $$;
