SELECT queue, stage, count(*), count(*) FILTER (WHERE due_at <= :now), min(due_at)
FROM backwave.live GROUP BY queue, stage
