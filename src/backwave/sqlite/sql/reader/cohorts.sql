SELECT
    l.queue, coalesce(r.stage, l.stage), count(*),
    count(*) FILTER (WHERE coalesce(lease_expires, l.due_at) <= :now),
    min(CASE l.stage WHEN 'leased' THEN started_at ELSE l.due_at END), l.name,
    coalesce(r.budgets, ''), min(l.id) FILTER (WHERE coalesce(lease_expires, l.due_at) <= :now)
FROM backwave.live l LEFT JOIN backwave.ranked r ON r.id = CASE l.stage WHEN 'behind' THEN l.id END
GROUP BY 1, 6, 2, 7
