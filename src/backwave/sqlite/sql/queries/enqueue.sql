-- name: take_ids
UPDATE backwave_job_ids SET last = last + :size;

-- name: last_id
-- And whether there are observers. RETURNING would build a table, which costs more than this.
SELECT last, EXISTS (SELECT 1 FROM backwave_observers) FROM backwave_job_ids;

-- name: missing_parents
SELECT json_group_array(wanted.value) FROM json_each(:ids) wanted
WHERE NOT EXISTS (SELECT 1 FROM backwave_jobs j WHERE j.id = wanted.value);

-- name: holders
-- For each [scope, name, key] that is held, its place in the list and its holder's ids.
SELECT json_group_array(json_array(wanted.key, json(k.job_ids)))
FROM json_each(:keys) wanted
CROSS JOIN backwave_keys k
    ON k.scope = json_extract(wanted.value, '$[0]')
    AND k.name = json_extract(wanted.value, '$[1]')
    AND k.key = json_extract(wanted.value, '$[2]')
WHERE CASE k.scope
    WHEN 'debounce' THEN (SELECT attempt = 0 FROM backwave_live WHERE id = json_extract(k.job_ids, '$[0]'))
    ELSE k.expires_at IS NULL OR k.expires_at > :now OR {key_has_live_job}
END;

-- name: debounced
SELECT json_array(enqueued_at, json(options))
FROM backwave_jobs j CROSS JOIN backwave_job_options o ON o.id = j.id WHERE j.id = :id;

-- name: replace_arguments
UPDATE backwave_jobs SET payload = :payload, context = :context, trace = :trace WHERE id = :id;

-- name: move_start
-- A ranked job is ranked anew, by the trigger `backwave_rank`.
UPDATE backwave_live SET
    due_at = :due_at,
    stage = coalesce((SELECT 'ready' FROM backwave_ranked WHERE id = :id), stage)
WHERE id = :id;

-- name: take_keys
INSERT OR REPLACE INTO backwave_keys (scope, name, key, job_ids, expires_at)
SELECT
    json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
    json_extract(value, '$[3]'), json_extract(value, '$[4]')
FROM json_each(:keys);

-- name: add_plain_job
-- This and the next three are for a group with no options, and skip what the others unpack.
INSERT INTO backwave_jobs (id, enqueued_at, name, queue, context, trace, payload)
VALUES (:first, :at, :name, :queue, :context, :trace, :payload);

-- name: add_plain_live
INSERT INTO backwave_live (id, due_at, stage, name, queue, history)
VALUES (:first, :due_at, 'ready', :name, :queue, :history);

-- name: add_plain_jobs
INSERT INTO backwave_jobs (id, enqueued_at, name, queue, context, trace, payload)
SELECT :first + key, :at, :name, :queue, :context, :trace, value FROM json_each(:payload);

-- name: add_plain_lives
INSERT INTO backwave_live (id, due_at, stage, name, queue, history)
SELECT id, :due_at, 'ready', :name, :queue, :history FROM backwave_jobs WHERE id >= :first;

-- name: add_jobs
INSERT INTO backwave_jobs (
    id, enqueued_at, name, queue, tags, context, trace, scheduled_for, parents, despite_parents,
    workflow_id, workflow, unique_key, unique_until_started, limit_key, order_key, payload
)
WITH runs AS MATERIALIZED (
    SELECT
        json_extract(value, '$.first') AS first,
        json_extract(value, '$.enqueued_at') AS enqueued_at,
        json_extract(value, '$.name') AS name,
        json_extract(value, '$.queue') AS queue,
        json_extract(value, '$.tags') AS tags,
        json_extract(value, '$.context') AS context,
        json_extract(value, '$.trace') AS trace,
        json_extract(value, '$.scheduled_for') AS scheduled_for,
        json_extract(value, '$.parents') AS parents,
        json_extract(value, '$.despite_parents') AS despite_parents,
        json_extract(value, '$.unique_key') AS unique_key,
        json_extract(value, '$.unique_until_started') AS unique_until_started,
        json_extract(value, '$.limit_key') AS limit_key,
        json_extract(value, '$.order_key') AS order_key,
        json_extract(value, '$.payloads') AS payloads
    FROM json_each(:runs)
)
SELECT
    first + payload.key, enqueued_at, name, queue, tags, context, trace, scheduled_for, parents,
    despite_parents, :workflow_id, :workflow, unique_key, unique_until_started, limit_key,
    order_key, payload.value
FROM runs CROSS JOIN json_each(runs.payloads) payload;

-- name: add_live
INSERT INTO backwave_live (
    id, due_at, stage, name, queue, unmet_parents, unique_key, limit_key, order_key, history
)
WITH runs AS MATERIALIZED (
    SELECT
        json_extract(value, '$[0]') AS first,
        json_extract(value, '$[1]') AS last,
        json_extract(value, '$[2]') AS due_at,
        json_extract(value, '$[3]') AS stage,
        json_extract(value, '$[4]') AS history
    FROM json_each(:runs)
)
SELECT
    id, due_at, stage, name, queue, json_array_length(parents), unique_key, limit_key, order_key,
    history
FROM runs CROSS JOIN backwave_jobs ON id BETWEEN first AND last;

-- name: add_options
-- Each group is [first id, last id, options].
INSERT INTO backwave_job_options (id, options, expires_at)
WITH extended AS MATERIALIZED (
    SELECT
        json_extract(value, '$[0]') AS first,
        json_extract(value, '$[1]') AS last,
        json_extract(value, '$[2]') AS options
    FROM json_each(:groups)
)
SELECT id, options, json_extract(options, '$.expires_at')
FROM extended CROSS JOIN backwave_jobs ON id BETWEEN first AND last;

-- name: rank
-- It sets off the trigger `backwave_rank`.
UPDATE backwave_live SET stage = stage
WHERE id IN (SELECT id FROM backwave_job_options WHERE id BETWEEN :first AND :last);

-- name: add_tags
INSERT OR IGNORE INTO backwave_tags (tag, job_id, name, queue)
SELECT tag.value, j.id, j.name, j.queue FROM backwave_jobs j CROSS JOIN json_each(j.tags) tag
WHERE j.id BETWEEN :first AND :last;

-- name: add_edges
INSERT INTO backwave_edges (parent, child)
SELECT p.value, j.id FROM backwave_jobs j CROSS JOIN json_each(j.parents) p
WHERE j.id BETWEEN :first AND :last;

-- name: unsettle_edges
INSERT INTO backwave_unsettled_edges (parent, child)
SELECT p.value, j.id FROM backwave_jobs j CROSS JOIN json_each(j.parents) p
WHERE j.id BETWEEN :first AND :last;
