-- The keys that have parked jobs in a queue, found by hopping from one to the next.
CREATE OR REPLACE FUNCTION backwave.parked_keys(p_queue text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE parked (key) AS (
            SELECT '' COLLATE "C"
            UNION ALL
            SELECT (
                SELECT limit_key FROM backwave.live
                WHERE stage = 'parked' AND queue = p_queue AND limit_key > key
                ORDER BY limit_key LIMIT 1
            )
            FROM parked WHERE key IS NOT NULL
        )
        SELECT key FROM parked WHERE key > ''
    );
END $$;
