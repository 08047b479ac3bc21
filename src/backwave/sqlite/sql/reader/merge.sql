-- As on PostgreSQL: the newest jobs of each kind that the totals know, from the newest heads down.
WITH kinds AS MATERIALIZED (
    SELECT name, queue, state, (
        SELECT id FROM backwave.finished INDEXED BY backwave.finished_listing
        WHERE name = k.name AND queue = k.queue AND state = k.state AND id < :before AND {error}
        ORDER BY id DESC LIMIT 1
    ) AS id
    FROM backwave.totals k WHERE {kinds}
), heads AS MATERIALIZED (
    SELECT * FROM kinds WHERE id IS NOT NULL ORDER BY id DESC LIMIT :limit
)
SELECT job.id FROM heads k CROSS JOIN backwave.finished job ON job.id IN (
    SELECT id FROM backwave.finished INDEXED BY backwave.finished_listing
    WHERE name = k.name AND queue = k.queue AND state = k.state AND id <= k.id AND {error}
        AND id >= (SELECT CASE WHEN count(*) = :limit THEN min(id) ELSE 0 END FROM heads)
    ORDER BY id DESC LIMIT :limit
)
