-- The pieces and statements that `store/sql/backlogs.sql` cannot share.

-- name: ranked
backwave.live;

-- name: is_ranked
stage = 'ready' AND (priority <> 0 OR budgets <> '' OR limit_key IS NOT NULL);

-- name: is_plain
stage = 'ready' AND priority = 0 AND budgets = '' AND limit_key IS NULL;

-- name: no_text
'' COLLATE "C";

-- name: cost
cost::text;

-- name: counts
-- Those that have one of `:names`, and all.
count(*) FILTER (WHERE name IN (SELECT json_array_elements_text(:names))), count(*);

-- name: costed
WITH RECURSIVE found (budgets, queue, priority) AS (
    SELECT '' COLLATE "C", '' COLLATE "C", 0::smallint
    UNION ALL
    SELECT job.* FROM found, LATERAL (
        SELECT budgets, queue, priority FROM backwave.live
        WHERE stage = 'ready' AND cost IS NOT NULL
            AND (budgets, queue, priority) > (found.budgets, found.queue, found.priority)
        ORDER BY budgets, queue, priority LIMIT 1
    ) job
)
SELECT queue, priority, budgets FROM found WHERE budgets <> '';

-- name: count_ranked
-- Each of `:parts` is [priority, budgets, whether its jobs have no limit key].
SELECT {counts} FROM (
    SELECT job.name FROM json_array_elements(:parts) part, LATERAL (
        SELECT name FROM backwave.live
        WHERE {is_ranked} AND queue = :queue AND priority = (part ->> 0)::smallint
            AND budgets = part ->> 1 AND (limit_key IS NULL) = (part ->> 2)::boolean
            AND (due_at, id) < (:due_at, :id)
        ORDER BY due_at, id LIMIT :most
    ) job
    LIMIT :most
) ahead;

-- name: debounce
-- A job does not store its key. The key's row is dated by the enqueue, so look for it near that time.
SELECT debounce_until FROM backwave.jobs j
WHERE id = :id AND (debounce_until IS NOT NULL OR (
    SELECT true FROM backwave.keys
    WHERE expires_at BETWEEN j.enqueued_at - 60000000 AND j.enqueued_at + 60000000
        AND job_ids[1] = j.id AND CASE WHEN scope = 'debounce' THEN true END
    ORDER BY expires_at LIMIT 1
));

-- name: needs_schema_2
SELECT id FROM backwave.live WHERE id = :id AND durable;
