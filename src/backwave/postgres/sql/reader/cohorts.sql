SELECT
    queue, stage, count(*), count(*) FILTER (WHERE coalesce(lease_expires, due_at) <= :now),
    min(CASE stage WHEN 'leased' THEN started_at ELSE due_at END), name, budgets,
    min(id) FILTER (WHERE coalesce(lease_expires, due_at) <= :now)
FROM backwave.live GROUP BY queue, name, stage, budgets
