CREATE OR REPLACE FUNCTION backwave.running_by_key(p_queue text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT jsonb_object_agg(limit_key, jobs) FROM (
            SELECT limit_key, count(*) AS jobs FROM backwave.live
            WHERE stage = 'leased' AND queue = p_queue AND limit_key IS NOT NULL
            GROUP BY limit_key
        ) running
    );
END $$;
