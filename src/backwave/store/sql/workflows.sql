-- Hops down the index from one workflow to the next, then counts the steps of that range.
WITH RECURSIVE page (id, place) AS (
    SELECT (
        SELECT workflow_id FROM backwave.jobs WHERE workflow_id >= :first AND workflow_id < :before
        ORDER BY workflow_id DESC LIMIT 1
    ), 1
    UNION ALL
    SELECT (
        SELECT workflow_id FROM backwave.jobs WHERE workflow_id < page.id
        ORDER BY workflow_id DESC LIMIT 1
    ), place + 1
    FROM page WHERE id IS NOT NULL AND place < :limit
)
SELECT workflow_id, min(workflow), min(enqueued_at), coalesce(
    (SELECT CAST(state AS text) FROM backwave.finished WHERE id = j.id),
    (SELECT {live_state} FROM backwave.live WHERE id = j.id)
) AS step_state, count(*)
FROM backwave.jobs j
WHERE workflow_id >= (SELECT min(id) FROM page) AND workflow_id < :before
GROUP BY workflow_id, step_state
ORDER BY workflow_id DESC
