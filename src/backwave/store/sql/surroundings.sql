SELECT
    (SELECT count(*) FROM backwave.live WHERE stage = 'leased' AND queue = :queue),
    (
        SELECT count(*) FROM backwave.live
        WHERE stage = 'leased' AND queue = :queue AND limit_key = :limit_key
    ),
    coalesce(
        (SELECT job_id FROM backwave.order_holders WHERE queue = :queue AND order_key = :order_key),
        (
            SELECT id FROM backwave.live WHERE queue = :queue AND order_key = :order_key
            ORDER BY {listed_id} LIMIT 1
        )
    ),
    (SELECT coalesce(sum(jobs), 0) FROM backwave.starts WHERE queue = :queue AND at > :window_start),
    (SELECT min(at) FROM backwave.starts WHERE queue = :queue AND at > :window_start)
