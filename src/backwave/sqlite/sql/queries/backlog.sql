-- A waiting job is in `backwave_live` alone, or else is ranked. The first kind has priority 0 and no cost.

-- name: next_priority
SELECT max(priority) FROM backwave_ranked INDEXED BY backwave_ranked_ready
WHERE stage = 'ready' AND queue = :queue AND priority < :below;

-- name: budget_sets
WITH RECURSIVE found (budget_set) AS (
    SELECT ''
    UNION ALL
    SELECT (
        SELECT min(budgets) FROM backwave_ranked INDEXED BY backwave_ranked_ready
        WHERE stage = 'ready' AND queue = :queue AND priority = :priority AND budgets > budget_set
    )
    FROM found WHERE budget_set IS NOT NULL
)
SELECT json_group_array(budget_set) FROM found WHERE budget_set IS NOT NULL;

-- name: oldest
-- Of one priority and set of budgets, after a cursor and up to an instant. `keyed` adds ranked jobs
-- that have a limit key.
SELECT {candidates} FROM (
    SELECT id, due_at, name, limit_key, NULL AS cost
    FROM backwave_live INDEXED BY backwave_live_ready
    WHERE stage = 'ready' AND queue = :queue AND :priority = 0 AND :budgets = '' AND {may_run}
        AND due_at BETWEEN :after_due AND :until AND (due_at > :after_due OR id > :after_id)
    UNION ALL
    SELECT id, due_at, name, limit_key, cost FROM backwave_ranked INDEXED BY backwave_ranked_ready
    WHERE {of_level} AND (limit_key IS NULL) = 1 AND {may_run_ranked}
        AND due_at BETWEEN :after_due AND :until AND (due_at > :after_due OR id > :after_id)
    UNION ALL
    SELECT id, due_at, name, limit_key, cost FROM backwave_ranked INDEXED BY backwave_ranked_ready
    WHERE {of_level} AND (limit_key IS NULL) = 0 AND :keyed AND {may_run_ranked}
        AND due_at BETWEEN :after_due AND :until AND (due_at > :after_due OR id > :after_id)
    ORDER BY {oldest_first} LIMIT :count
);

-- name: heads_by_key
-- The first job of each key after one, until `count` of them are due, or `early` are not.
WITH RECURSIVE hop (id, due_at, name, limit_key, cost, due_keys, early_keys) AS (
    SELECT NULL, NULL, NULL, :after, NULL, 0, 0
    UNION ALL
    SELECT
        head.id, head.due_at, head.name, head.limit_key, head.cost,
        due_keys + (head.due_at <= :now), early_keys + (head.due_at > :now)
    FROM hop CROSS JOIN backwave_ranked head ON head.id = (
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_keyed
        WHERE {of_level} AND hold IS NULL AND limit_key > hop.limit_key AND {may_run_ranked}
        ORDER BY limit_key, {oldest_first} LIMIT 1
    )
    WHERE due_keys < :count AND early_keys < :early AND (:until IS NULL OR head.limit_key <= :until)
)
SELECT {candidates} FROM hop WHERE id IS NOT NULL;

-- name: last_key
SELECT max(limit_key) FROM backwave_ranked INDEXED BY backwave_ranked_keyed
WHERE {of_level} AND hold IS NULL AND limit_key IS NOT NULL;

-- name: of_keys
-- The first jobs of each key that are due in a span, in no order.
SELECT {candidates} FROM (
    SELECT job.* FROM json_each(:keys) wanted CROSS JOIN backwave_ranked job ON job.id IN (
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_keyed
        WHERE {of_level} AND hold IS NULL AND limit_key = wanted.value
            AND due_at > :after AND due_at <= :until AND {may_run_ranked}
        ORDER BY {oldest_first} LIMIT :count
    )
);

-- name: hold
UPDATE backwave_ranked SET hold = :hold, stage = :stage WHERE id IN {ids};

-- name: hold_following
-- Of the next jobs after a key, those that are not due.
UPDATE backwave_ranked SET hold = 'early' WHERE +due_at > :now AND id IN (
    SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_keyed
    WHERE {of_level} AND hold IS NULL AND limit_key > :after
    ORDER BY limit_key, {oldest_first} LIMIT :count
);

-- name: early_and_due
SELECT json_group_array(id) FROM (
    SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_held
    WHERE hold = 'early' AND queue = :queue AND due_at <= :now ORDER BY due_at LIMIT :count
);

-- name: last_chance
SELECT {candidates} FROM (
    SELECT id, due_at, name, limit_key, NULL AS cost, 0 AS priority
    FROM backwave_live INDEXED BY backwave_live_last_chance
    WHERE stage = 'last_chance' AND queue = :queue AND due_at <= :now AND {may_run}
    UNION ALL
    SELECT id, due_at, name, limit_key, cost, priority
    FROM backwave_ranked INDEXED BY backwave_ranked_last_chance
    WHERE stage = 'last_chance' AND queue = :queue AND due_at <= :now AND {may_run_ranked}
    ORDER BY {claim_order}
);
