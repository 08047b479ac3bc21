-- The moves that several operations share. `:notes` maps each job's id to its note, or to null.
-- CROSS JOIN fixes the order of a join, and INDEXED BY the index, whatever the statistics say.

-- name: observe
INSERT INTO backwave_deliveries (observer, due_at, job_id, name, queue, transition)
SELECT o.name, :now, j.id, j.name, j.queue, json_extract(coalesce(l.history, f.history), '$[#-1]')
FROM backwave_observers o
CROSS JOIN json_each(o.states) wanted
CROSS JOIN json_each(:ids) moved
CROSS JOIN backwave_jobs j ON j.id = moved.value
LEFT JOIN backwave_live l ON l.id = j.id
LEFT JOIN backwave_finished f ON f.id = j.id
WHERE (:state IS NULL OR wanted.value = :state)
    AND wanted.value = json_extract(coalesce(l.history, f.history), '$[#-1][1]')
GROUP BY j.id, o.name
ORDER BY j.id, o.name;

-- name: unsettled
SELECT EXISTS (SELECT 1 FROM backwave_unsettled_edges)
    OR EXISTS (SELECT 1 FROM backwave_unsettled_orders)
    OR EXISTS (SELECT 1 FROM backwave_unsettled_waits);

-- name: keep_finished
INSERT INTO backwave_finished (
    id, finished_at, due_at, state, attempt, failures, name, queue, started_at,
    cause, error, output, progress, history
)
SELECT
    l.id, :now, due_at, :state, attempt, failures + :spent, name, queue, started_at, :cause,
    coalesce(json_extract(note.value, '$.error'), :detail),
    json_extract(note.value, '$.output'),
    coalesce(json_extract(note.value, '$.progress'), progress),
    CASE WHEN :cause IS NULL AND :detail IS NULL AND json_extract(note.value, '$.detail') IS NULL
        AND {history_is_short}
    THEN {open_history} || (',[' || :now || ',"' || :state || '",') || (attempt || ',null,null]]')
    ELSE json_insert({history_end}, json_array(
        :now, :state, attempt, :cause, coalesce(json_extract(note.value, '$.detail'), :detail)
    )) END
FROM json_each(:notes) note
CROSS JOIN backwave_live l ON l.id = CAST(note.key AS INTEGER);

-- name: note_large_outputs
INSERT OR IGNORE INTO backwave_large_outputs SELECT value FROM json_each(:ids);

-- name: tally
-- Rows of [name, queue, jobs, attempts, waited], and whether any of the jobs needs settling.
SELECT json_group_array(json_array(name, queue, jobs, attempts, waited)), max(loose)
FROM (
    SELECT
        name, queue, count(*) AS jobs, count(worker) AS attempts,
        sum(iif(worker IS NULL, 0, (started_at - due_at) / 1000)) AS waited,
        max(has_children OR unique_key IS NOT NULL OR order_key IS NOT NULL) AS loose
    FROM json_each(:ids) moved
    CROSS JOIN backwave_live l ON l.id = moved.value
    GROUP BY name, queue
);

-- name: add_totals
INSERT INTO backwave_totals (name, queue, state, jobs)
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), :state, json_extract(value, '$[2]')
FROM json_each(:tallies) WHERE true
ON CONFLICT (name, queue, state) DO UPDATE SET jobs = jobs + excluded.jobs;

-- name: add_minutes
INSERT INTO backwave_minutes (
    at, queue, succeeded, dead_lettered, cancelled, attempts, failures, waited
)
SELECT
    :minute,
    json_extract(value, '$[1]'),
    json_extract(value, '$[2]') * (:state = 'succeeded'),
    json_extract(value, '$[2]') * (:state = 'dead_lettered'),
    json_extract(value, '$[2]') * (:state = 'cancelled'),
    json_extract(value, '$[3]') * (:state <> 'pending'),
    json_extract(value, '$[2]') * :spent,
    json_extract(value, '$[4]') * (:state <> 'pending')
FROM json_each(:tallies) WHERE true
ON CONFLICT (at, queue) DO UPDATE SET
    succeeded = succeeded + excluded.succeeded,
    dead_lettered = dead_lettered + excluded.dead_lettered,
    cancelled = cancelled + excluded.cancelled,
    attempts = attempts + excluded.attempts,
    failures = failures + excluded.failures,
    waited = waited + excluded.waited;

-- name: subtract_totals
INSERT INTO backwave_totals (name, queue, state, jobs)
SELECT name, queue, state, -count(*)
FROM json_each(:ids) gone
CROSS JOIN backwave_finished f ON f.id = gone.value
GROUP BY name, queue, state
ON CONFLICT (name, queue, state) DO UPDATE SET jobs = jobs + excluded.jobs;

-- name: unsettle_children
INSERT INTO backwave_unsettled_edges (parent, child)
SELECT e.parent, e.child
FROM json_each(:ids) moved
CROSS JOIN backwave_live l ON l.id = moved.value AND has_children
CROSS JOIN backwave_edges e ON e.parent = l.id AND NOT met;

-- name: release_unique_keys
DELETE FROM backwave_keys
WHERE scope = 'unique' AND (name, key) IN (
    SELECT k.name, k.key
    FROM json_each(:ids) moved
    CROSS JOIN backwave_jobs j ON j.id = moved.value AND (:finished OR unique_until_started)
    CROSS JOIN backwave_keys k ON k.scope = 'unique' AND k.name = j.name AND k.key = j.unique_key
    WHERE k.job_ids = json_array(j.id)
);

-- name: release_order_keys
DELETE FROM backwave_order_holders
WHERE (queue, order_key) IN (
    SELECT h.queue, h.order_key
    FROM json_each(:ids) moved
    CROSS JOIN backwave_live l ON l.id = moved.value
    CROSS JOIN backwave_order_holders h ON h.queue = l.queue AND h.order_key = l.order_key
    WHERE h.job_id = l.id
);

-- name: unsettle_orders
INSERT INTO backwave_unsettled_orders (queue, order_key)
SELECT DISTINCT queue, order_key
FROM json_each(:ids) moved
CROSS JOIN backwave_live l ON l.id = moved.value
WHERE order_key IS NOT NULL;

-- name: drop_live
DELETE FROM backwave_live WHERE id IN {ids};

-- name: drop_finished
DELETE FROM backwave_finished WHERE id IN {ids};

-- name: put_back
UPDATE backwave_live SET
    stage = iif(:expired AND failures + :spent + 1 >= max_attempts, 'last_chance', 'ready'),
    due_at = CASE WHEN :suspended THEN (
        SELECT max(:now, coalesce(min(deadline), :end_of_time)) FROM backwave_checkpoints c
        WHERE job_id = backwave_live.id AND state = 'waiting' AND c.attempt = backwave_live.attempt
    ) ELSE coalesce(:now + json_extract(note.value, '$.delay'), due_at) END,
    failures = failures + :spent,
    suspect = :expired,
    worker = NULL, claim = NULL, lease_expires = NULL, max_attempts = NULL,
    progress = coalesce(json_extract(note.value, '$.progress'), progress),
    history = json_insert({history_end}, json_array(
        :now, 'pending', attempt, :cause, coalesce(json_extract(note.value, '$.detail'), :detail)
    ))
FROM json_each(:notes) note
WHERE backwave_live.id = CAST(note.key AS INTEGER);

-- name: change_options
INSERT OR REPLACE INTO backwave_job_options (id, options, expires_at)
VALUES (:id, :options, json_extract(:options, '$.expires_at'));

-- name: unsettle_waits
INSERT OR IGNORE INTO backwave_unsettled_waits SELECT value FROM json_each(:ids);
