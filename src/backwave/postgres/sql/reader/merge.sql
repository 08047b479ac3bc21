-- The totals know which kinds of finished job exist. Only the kinds with the newest heads can have a
-- job on the page, and none of its jobs is older than the last of a full page of heads.
WITH heads AS MATERIALIZED (
    SELECT k.*, head.id FROM (
        SELECT name, queue, state FROM backwave.totals WHERE {kinds}
        UNION
        SELECT name, queue, state FROM backwave.tallies WHERE {kinds}
    ) k, LATERAL (
        SELECT id FROM backwave.finished
        WHERE name = k.name AND queue = k.queue AND state = k.state AND id + 0 < :before AND {error}
        ORDER BY id + 0 DESC LIMIT 1
    ) head
    ORDER BY head.id DESC LIMIT :limit
)
SELECT job.id FROM heads k, LATERAL (
    SELECT id FROM backwave.finished
    WHERE name = k.name AND queue = k.queue AND state = k.state AND id + 0 <= k.id AND {error}
        AND id + 0 >= (SELECT CASE WHEN count(*) = :limit THEN min(id) ELSE 0 END FROM heads)
    ORDER BY id + 0 DESC LIMIT :limit
) job
