-- The pieces and statements that `store/sql/backlogs.sql` cannot share.

-- name: ranked
backwave.ranked;

-- name: is_ranked
stage = 'ready';

-- name: is_plain
stage = 'ready';

-- name: no_text
'';

-- name: cost
cost;

-- name: counts
-- Those that have one of `:names`, and all.
count(*) FILTER (WHERE name IN (SELECT value FROM json_each(:names))), count(*);

-- name: costed
WITH RECURSIVE found (budgets, queue, priority) AS (
    SELECT '', '', 0
    UNION ALL
    SELECT job.budgets, job.queue, job.priority FROM found CROSS JOIN backwave.ranked job
    ON job.id = coalesce((
        SELECT id FROM backwave.ranked INDEXED BY backwave.ranked_costed
        WHERE stage = 'ready' AND cost IS NOT NULL AND budgets = found.budgets
            AND queue = found.queue AND priority > found.priority
        ORDER BY priority LIMIT 1
    ), (
        SELECT id FROM backwave.ranked INDEXED BY backwave.ranked_costed
        WHERE stage = 'ready' AND cost IS NOT NULL AND budgets = found.budgets AND queue > found.queue
        ORDER BY queue, priority LIMIT 1
    ), (
        SELECT id FROM backwave.ranked INDEXED BY backwave.ranked_costed
        WHERE stage = 'ready' AND cost IS NOT NULL AND budgets > found.budgets
        ORDER BY budgets, queue, priority LIMIT 1
    ))
)
SELECT queue, priority, budgets FROM found WHERE budgets <> '';

-- name: count_ranked
-- Each of `:parts` is [priority, budgets, whether its jobs have no limit key].
SELECT {counts} FROM (
    SELECT job.name FROM json_each(:parts) part
    CROSS JOIN backwave.ranked job INDEXED BY backwave.ranked_ready
    WHERE stage = 'ready' AND queue = :queue AND priority = json_extract(part.value, '$[0]')
        AND budgets = json_extract(part.value, '$[1]')
        AND (limit_key IS NULL) = json_extract(part.value, '$[2]')
        AND (due_at, job.id) < (:due_at, :id)
    LIMIT :most
);

-- name: debounce
SELECT json_extract(options, '$.debounce_until') FROM backwave.job_options
WHERE id = :id AND json_extract(options, '$.debounce_key') IS NOT NULL;

-- name: needs_schema_2
SELECT id FROM backwave.ranked WHERE id = :id;
