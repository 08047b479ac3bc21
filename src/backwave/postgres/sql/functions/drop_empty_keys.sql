-- Forgets those of the keys that have no parked job left. The caller holds the queue's row.
CREATE OR REPLACE FUNCTION backwave.drop_empty_keys(p_queue text, p_keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM backwave.parked_keys k WHERE queue = p_queue AND key = ANY (p_keys) AND (
        SELECT id FROM backwave.live WHERE stage = 'parked' AND queue = p_queue AND limit_key = k.key
        ORDER BY cost IS NULL, {claim_order} LIMIT 1
    ) IS NULL;
END $$;
