-- SQLite groups by sorting, so the stage that can hold a backlog is read in its index's order.
SELECT queue, 'ready', count(*), count(*) FILTER (WHERE due_at <= :now), min(due_at)
FROM backwave.live WHERE stage = 'ready' GROUP BY queue
UNION ALL
SELECT queue, stage, count(*), count(*) FILTER (WHERE due_at <= :now), min(due_at)
FROM backwave.live WHERE stage <> 'ready' GROUP BY queue, stage
