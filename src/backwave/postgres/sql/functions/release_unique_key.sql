CREATE OR REPLACE FUNCTION backwave.release_unique_key(p_name text, p_key text, p_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.keys
    WHERE scope = 'unique' AND name = p_name AND key = p_key AND job_ids = ARRAY[p_id];
END $$;
