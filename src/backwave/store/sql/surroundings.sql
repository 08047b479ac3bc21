SELECT
    (SELECT count(*) FROM backwave.live WHERE stage = 'leased' AND queue = :queue),
    (
        SELECT count(*) FROM backwave.live
        WHERE stage = 'leased' AND queue = :queue AND limit_key = :limit_key
    ),
    coalesce(
        (
            -- On PostgreSQL, the row of a key that has been handed on does not name its holder.
            SELECT coalesce(job_id, (
                SELECT id FROM backwave.live
                WHERE queue = :queue AND order_key = :order_key
                    AND stage NOT IN ('behind', 'awaiting_parents')
                ORDER BY {listed_id} LIMIT 1
            ))
            FROM backwave.order_holders WHERE queue = :queue AND order_key = :order_key
        ),
        (
            SELECT id FROM backwave.live WHERE queue = :queue AND order_key = :order_key
            ORDER BY {listed_id} LIMIT 1
        )
    ),
    (SELECT coalesce(sum(jobs), 0) FROM backwave.starts WHERE queue = :queue AND at > :window_start),
    (SELECT min(at) FROM backwave.starts WHERE queue = :queue AND at > :window_start)
