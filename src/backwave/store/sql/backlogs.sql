-- `{ranked}` is the table of the jobs that have a priority, a cost or a fair turn. A backlog is the
-- ready jobs of one queue, priority and set of budgets. Each statement hops through an index from
-- one to the next, or reads the head of one.

-- name: of_queue
WITH RECURSIVE levels (priority) AS (
    SELECT CAST(101 AS smallint)
    UNION ALL
    SELECT (
        SELECT priority FROM {ranked}
        WHERE {is_ranked} AND queue = :queue AND priority < levels.priority
        ORDER BY priority DESC LIMIT 1
    )
    FROM levels WHERE priority > :lowest
), sets (priority, budgets) AS (
    SELECT priority, {no_text} FROM levels WHERE priority BETWEEN :lowest AND 100
    UNION ALL
    SELECT priority, (
        SELECT budgets FROM {ranked}
        WHERE {is_ranked} AND queue = :queue AND priority = sets.priority AND budgets > sets.budgets
        ORDER BY budgets LIMIT 1
    )
    FROM sets WHERE budgets IS NOT NULL
)
SELECT :queue, priority, budgets FROM sets WHERE budgets IS NOT NULL;

-- name: oldest
-- As a subquery, `:keyless` cannot be folded into a condition that the index does not hold.
SELECT id, name, queue, priority, due_at, {cost} FROM {ranked}
WHERE {is_ranked} AND queue = :queue AND priority = :priority AND budgets = :budgets
    AND (limit_key IS NULL) = (SELECT :keyless) AND due_at <= :now
ORDER BY due_at, id LIMIT :most;

-- name: next_key
SELECT limit_key, id, name, queue, priority, due_at, {cost} FROM {ranked}
WHERE stage = 'ready' AND limit_key IS NOT NULL AND hold IS NULL
    AND queue = :queue AND priority = :priority AND budgets = :budgets AND limit_key > :after
ORDER BY limit_key, due_at, id LIMIT 1;

-- name: turns
SELECT CAST(turns AS text) FROM backwave.queues WHERE name = :queue;

-- name: last_chances
SELECT id, name, queue, priority, due_at, {cost} FROM {ranked}
WHERE stage = 'last_chance' AND cost IS NOT NULL AND priority >= :lowest;

-- name: count_plain
SELECT {counts} FROM (
    SELECT name FROM backwave.live
    WHERE {is_plain} AND queue = :queue AND (due_at, id) < (:due_at, :id) LIMIT :most
) ahead;

-- name: count_of_key
SELECT {counts} FROM (
    SELECT name FROM {ranked}
    WHERE stage = 'ready' AND limit_key IS NOT NULL AND hold IS NULL
        AND queue = :queue AND priority = :priority AND budgets = :budgets AND limit_key = :key
        AND (due_at, id) < (:due_at, :id)
    ORDER BY due_at, id LIMIT :most
) ahead;
