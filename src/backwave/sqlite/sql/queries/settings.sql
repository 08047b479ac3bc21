-- name: add_queue
INSERT OR IGNORE INTO backwave_queues (name) VALUES (:queue);

-- name: queue
SELECT json_object(
    'paused', paused, 'job_limit', job_limit, 'key_limit', key_limit, 'rate', rate,
    'rate_per', rate_per, 'key_rate', key_rate, 'key_rate_per', key_rate_per, 'fair', fair,
    'declared', declared
)
FROM backwave_queues_2 WHERE name = :queue;

-- name: change_queue
UPDATE backwave_queues SET
    paused = :paused, job_limit = :job_limit, key_limit = :key_limit,
    rate = :rate, rate_per = :rate_per, rate_used = iif(:rate IS NULL, 0, rate_used)
WHERE name = :queue;

-- name: change_queue_options
INSERT INTO backwave_queue_options (name, key_rate, key_rate_per, fair, declared)
VALUES (:queue, :key_rate, :key_rate_per, :fair, :declared)
ON CONFLICT (name) DO UPDATE SET
    key_rate = excluded.key_rate, key_rate_per = excluded.key_rate_per, fair = excluded.fair,
    declared = excluded.declared;

-- name: unfinished_ranking
SELECT name, ranking_after FROM backwave_queue_options WHERE ranking_after IS NOT NULL LIMIT 1;

-- name: save_ranking
UPDATE backwave_queue_options SET ranking_after = :after WHERE name = :queue;

-- name: drop_starts
DELETE FROM backwave_starts WHERE queue = :queue;

-- name: drop_spends
DELETE FROM backwave_spends WHERE queue = :queue AND (:key IS NULL OR key = :key);

-- name: keep_spends
UPDATE backwave_spends SET kept_until = at + :per + 60000000
WHERE queue = :queue AND (:key IS NULL OR key = :key) AND +kept_until < at + :per;

-- name: open_keys
UPDATE backwave_parked_keys SET opens_at = 0 WHERE queue = :queue AND opens_at > 0;

-- name: unpark
UPDATE backwave_live INDEXED BY backwave_live_parked SET stage = 'ready'
WHERE stage = 'parked' AND queue = :queue;

-- name: unpark_ranked
UPDATE backwave_ranked INDEXED BY backwave_ranked_parked SET stage = 'ready'
WHERE stage = 'parked' AND queue = :queue;

-- name: drop_parked_keys
DELETE FROM backwave_parked_keys WHERE queue = :queue;

-- name: wake_early_jobs
UPDATE backwave_ranked INDEXED BY backwave_ranked_held SET hold = NULL
WHERE hold = 'early' AND queue = :queue;

-- name: keyed_jobs
-- Of the next unfinished jobs, the last id; and as [id, real stage], the queue's keyed ones that
-- wait for a claim and have no option that keeps them ranked.
SELECT max(l.id), json_group_array(json_array(l.id, coalesce(r.stage, l.stage))) FILTER (
    WHERE l.queue = :queue AND l.limit_key IS NOT NULL
        AND coalesce(r.stage, l.stage) IN ('ready', 'parked', 'last_chance')
        AND NOT EXISTS (SELECT 1 FROM backwave_job_options WHERE id = l.id)
)
FROM (SELECT * FROM backwave_live WHERE id > :after ORDER BY id LIMIT :limit) l
LEFT JOIN backwave_ranked r ON r.id = l.id;

-- name: unrank
DELETE FROM backwave_ranked WHERE id IN (SELECT json_extract(value, '$[0]') FROM json_each(:jobs));

-- name: restage
-- The trigger `backwave_rank` ranks those that the queue's rules ask for.
UPDATE backwave_live SET stage = json_extract(job.value, '$[1]')
FROM json_each(:jobs) job WHERE backwave_live.id = json_extract(job.value, '$[0]');

-- name: budget
SELECT json_object('amount', amount, 'per', per, 'declared', declared)
FROM backwave_budgets WHERE name = :name;

-- name: change_budget
INSERT OR REPLACE INTO backwave_budgets VALUES (:name, :amount, :per, :declared);

-- name: bring_back
-- The jobs that were over a budget, and now are over none.
UPDATE backwave_ranked INDEXED BY backwave_ranked_held SET stage = 'ready', hold = NULL
WHERE hold = 'over_budget' AND NOT EXISTS (
    SELECT 1 FROM json_each(cost) need CROSS JOIN backwave_budgets b ON b.name = need.key
    WHERE need.value > b.amount
);
