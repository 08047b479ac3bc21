-- name: running_by_key
SELECT json_group_object(limit_key, jobs) FROM (
    SELECT limit_key, count(*) AS jobs FROM backwave_live INDEXED BY backwave_live_leased
    WHERE stage = 'leased' AND queue = :queue AND limit_key IS NOT NULL
    GROUP BY limit_key
);

-- name: unspent
-- For each key, [key, its running total, what that was at an instant if it has spent since].
SELECT json_group_array(json_array(wanted.value, coalesce((
    SELECT total FROM backwave_spends WHERE queue = :queue AND key = wanted.value
    ORDER BY at DESC LIMIT 1
), 0), (
    SELECT total - amount FROM backwave_spends
    WHERE queue = :queue AND key = wanted.value AND at > :since ORDER BY at LIMIT 1
)))
FROM json_each(:keys) wanted;

-- name: reaches
-- When the running total first reached this.
SELECT at FROM backwave_spends
WHERE queue = :queue AND key = :key AND at > :since AND total >= :total ORDER BY at LIMIT 1;

-- name: spend
-- Each is [queue, key, amount, period]. A spend is never dated before an earlier one, and a claim
-- that set out a while ago still needs the spends of its own window.
INSERT INTO backwave_spends
WITH spent AS MATERIALIZED (
    SELECT
        json_extract(value, '$[0]') AS queue, json_extract(value, '$[1]') AS key,
        json_extract(value, '$[2]') AS amount, json_extract(value, '$[3]') AS per
    FROM json_each(:spends)
)
SELECT
    spent.queue, spent.key, max(:now, coalesce(newest.at, :now)), spent.amount,
    coalesce(newest.total, 0) + spent.amount, max(:now, coalesce(newest.at, :now)) + per + 60000000
FROM spent LEFT JOIN backwave_spends newest ON newest.queue = spent.queue AND newest.key = spent.key
    AND newest.at = (SELECT max(at) FROM backwave_spends WHERE queue = spent.queue AND key = spent.key)
WHERE true
ON CONFLICT (queue, key, at) DO UPDATE SET amount = amount + excluded.amount, total = excluded.total;

-- name: open_keys
SELECT json_group_array(key) FROM (
    SELECT key FROM backwave_parked_keys INDEXED BY backwave_parked_keys_opening
    WHERE queue = :queue AND opens_at <= :now AND key NOT IN (SELECT value FROM json_each(:saturated))
    ORDER BY opens_at, key LIMIT :count
);

-- name: parked_heads
-- The first parked jobs of each key, from each table, as [key, has no cost, -priority, due time, id,
-- the claimer may run it]. Those that it may not are left out, unless `anyones` is set.
SELECT json_group_array(json_array(limit_key, is_free, -priority, due_at, id, may_run)) FROM (
    SELECT limit_key, true AS is_free, 0 AS priority, due_at, job.id, {may_run} AS may_run
    FROM json_each(:keys) wanted CROSS JOIN backwave_live job ON job.id IN (
        SELECT id FROM backwave_live INDEXED BY backwave_live_parked
        WHERE stage = 'parked' AND queue = :queue AND limit_key = wanted.value
            AND (:anyones OR {may_run})
        ORDER BY {oldest_first} LIMIT :count
    )
    UNION ALL
    SELECT limit_key, cost IS NULL, priority, due_at, job.id, {may_run_ranked}
    FROM json_each(:keys) wanted CROSS JOIN (SELECT 0 AS value UNION ALL SELECT 1) kind
    CROSS JOIN backwave_ranked job ON job.id IN (
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_parked
        WHERE stage = 'parked' AND queue = :queue AND limit_key = wanted.value
            AND (cost IS NULL) = kind.value AND (:anyones OR {may_run_ranked})
        ORDER BY {claim_order} LIMIT :count
    )
);

-- name: move
-- Between 'ready' and 'parked'.
UPDATE backwave_live SET stage = :stage WHERE id IN {ids} AND +stage <> 'behind';

-- name: move_ranked
UPDATE backwave_ranked SET stage = :stage, hold = NULL WHERE id IN {ids};

-- name: add_parked_keys
INSERT OR IGNORE INTO backwave_parked_keys SELECT :queue, value, 0 FROM json_each(:keys);

-- name: postpone_keys
UPDATE backwave_parked_keys SET opens_at = :opens_at
WHERE queue = :queue AND key IN (SELECT value FROM json_each(:keys));

-- name: drop_empty_keys
DELETE FROM backwave_parked_keys AS k
WHERE queue = :queue AND key IN (SELECT value FROM json_each(:keys)) AND NOT EXISTS (
    SELECT 1 FROM backwave_live INDEXED BY backwave_live_parked
    WHERE stage = 'parked' AND queue = :queue AND limit_key = k.key
) AND NOT EXISTS (
    SELECT 1 FROM backwave_ranked INDEXED BY backwave_ranked_parked
    WHERE stage = 'parked' AND queue = :queue AND limit_key = k.key
);

-- name: budgets
SELECT json_group_object(name, json_array(amount, per)) FROM json_each(:names) wanted
CROSS JOIN backwave_budgets ON name = wanted.value WHERE amount IS NOT NULL;

-- name: costed_backlogs
-- As [budgets, queue, priority], found by hopping from one to the next.
WITH RECURSIVE found (budgets, queue, priority) AS (
    SELECT '', '', 0
    UNION ALL
    SELECT job.budgets, job.queue, job.priority FROM found CROSS JOIN backwave_ranked job
    ON job.id = coalesce((
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_costed
        WHERE stage = 'ready' AND cost IS NOT NULL AND budgets = found.budgets
            AND queue = found.queue AND priority > found.priority
        ORDER BY priority LIMIT 1
    ), (
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_costed
        WHERE stage = 'ready' AND cost IS NOT NULL AND budgets = found.budgets AND queue > found.queue
        ORDER BY queue, priority LIMIT 1
    ), (
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_costed
        WHERE stage = 'ready' AND cost IS NOT NULL AND budgets > found.budgets
        ORDER BY budgets, queue, priority LIMIT 1
    ))
)
SELECT json_group_array(json_array(budgets, queue, priority)) FROM found WHERE budgets <> '';

-- name: costed_last_chances
SELECT json_group_array(json_array(queue, name, json(cost)))
FROM backwave_ranked INDEXED BY backwave_ranked_last_chance
WHERE stage = 'last_chance' AND cost IS NOT NULL AND priority >= :priority;

-- name: workers
SELECT json_group_array(json(description)) FROM backwave_workers;
