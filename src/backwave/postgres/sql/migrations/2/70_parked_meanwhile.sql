-- For the claims of version 1 that were still under way during the backfill. Dropping an index has
-- waited for them.
INSERT INTO backwave.parked_keys
WITH RECURSIVE parked (queue, key) AS (
    SELECT '' COLLATE "C", '' COLLATE "C"
    UNION ALL
    SELECT l.* FROM parked p, LATERAL (
        SELECT queue, limit_key FROM backwave.live
        WHERE stage = 'parked' AND (queue, limit_key) > (p.queue, p.key)
        ORDER BY queue, limit_key LIMIT 1
    ) l
)
SELECT queue, key, 0 FROM parked WHERE key <> '' ON CONFLICT DO NOTHING;
