-- Whether a parked job of the same key comes before this one.
CREATE OR REPLACE FUNCTION backwave.follows_parked_job(
    p_queue text, p_priority smallint, p_job backwave.candidate
) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM (VALUES (true), (false)) kinds (is_free), LATERAL (
            SELECT priority, due_at, id FROM backwave.live
            WHERE stage = 'parked' AND queue = p_queue AND limit_key = p_job.key AND (cost IS NULL) = is_free
            ORDER BY {claim_order} LIMIT 1
        ) head
        WHERE (-priority, due_at, id) < (-p_priority, p_job.due_at, p_job.id)
    );
END $$;
