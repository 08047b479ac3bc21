-- name: rules
SELECT json_group_object(name, json_array(
    name, paused, job_limit, key_limit, rate, rate_per, rate_used, key_rate, key_rate_per, fair,
    json(turns)
))
FROM json_each(:queues) asked
CROSS JOIN backwave_queues_2 ON name = asked.value
WHERE paused OR fair OR coalesce(job_limit, key_limit, rate, key_rate) IS NOT NULL;

-- name: contents
-- Whether the queue has ranked jobs that are ready or parked, and jobs on their last chance.
SELECT
    EXISTS (
        SELECT 1 FROM backwave_ranked INDEXED BY backwave_ranked_ready
        WHERE stage = 'ready' AND queue = :queue
    ) OR EXISTS (
        SELECT 1 FROM backwave_ranked INDEXED BY backwave_ranked_parked
        WHERE stage = 'parked' AND queue = :queue
    ),
    EXISTS (
        SELECT 1 FROM backwave_live INDEXED BY backwave_live_last_chance
        WHERE stage = 'last_chance' AND queue = :queue
    ) OR EXISTS (
        SELECT 1 FROM backwave_ranked INDEXED BY backwave_ranked_last_chance
        WHERE stage = 'last_chance' AND queue = :queue
    );

-- name: running
SELECT count(*) FROM backwave_live INDEXED BY backwave_live_leased
WHERE stage = 'leased' AND queue = :queue;

-- name: window
-- How many starts have left the rate's window, and the oldest that has not.
SELECT
    (SELECT sum(jobs) FROM backwave_starts WHERE queue = :queue AND at <= :since),
    (SELECT min(at) FROM backwave_starts WHERE queue = :queue AND at > :since);

-- name: drop_starts
DELETE FROM backwave_starts WHERE queue = :queue AND at <= :since;

-- name: add_starts
INSERT INTO backwave_starts (queue, at, jobs) VALUES (:queue, :now, :jobs)
ON CONFLICT (queue, at) DO UPDATE SET jobs = jobs + excluded.jobs;

-- name: use_rate
UPDATE backwave_queues SET rate_used = rate_used + :jobs - coalesce(
    (SELECT sum(jobs) FROM backwave_starts WHERE queue = :queue AND at <= :since), 0
)
WHERE name = :queue;

-- name: plain
SELECT json_group_array(id) FROM (
    SELECT id FROM backwave_live INDEXED BY backwave_live_ready
    WHERE stage = 'ready' AND queue = :queue AND due_at BETWEEN :after_due AND :now
        AND (due_at > :after_due OR id > :after_id) AND {may_run}
    ORDER BY {oldest_first} LIMIT :count
);

-- name: save_turns
UPDATE backwave_queue_options SET turns = :turns WHERE name = :queue;

-- name: unrank
DELETE FROM backwave_ranked WHERE id IN {ids};

-- name: leases
-- The jobs as their leases will be, in the order given; the due time and the place of the last one
-- of priority 0 and no cost; whether any of them holds a key until it starts; and how many
-- are ranked.
SELECT
    json_group_array(json_array(
        l.id, attempt + 1, failures, l.name, l.queue, payload, enqueued_at, l.suspect,
        json(CASE WHEN coalesce(tags, context, trace, scheduled_for, parents) IS NOT NULL
            THEN json_array(json(tags), context, trace, scheduled_for, json(parents))
        END)
    )),
    max(l.due_at) FILTER (WHERE r.id IS NULL OR priority = 0 AND cost IS NULL),
    max(chosen.key) FILTER (WHERE r.id IS NULL OR priority = 0 AND cost IS NULL),
    max(unique_until_started),
    count(r.id)
FROM json_each(:ids) chosen
CROSS JOIN backwave_live l ON l.id = chosen.value
CROSS JOIN backwave_jobs j ON j.id = l.id
LEFT JOIN backwave_ranked r ON r.id = l.id AND l.stage = 'behind';

-- name: lease
UPDATE backwave_live SET
    stage = 'leased',
    attempt = attempt + 1,
    worker = :worker,
    claim = :number,
    lease_expires = :expires,
    max_attempts = :max_attempts,
    started_at = :now,
    history = CASE WHEN {history_is_short}
        THEN {open_history} || (',[' || :now || ',"leased",') || ((attempt + 1) || ',null,null]]')
        ELSE json_insert({history_end}, json_array(:now, 'leased', attempt + 1, NULL, NULL))
    END
WHERE id IN {ids};

-- name: next_opening
SELECT min(opens_at) FROM backwave_parked_keys INDEXED BY backwave_parked_keys_opening
WHERE queue = :queue AND opens_at > :now;

-- name: has_parked
SELECT EXISTS (
    SELECT 1 FROM backwave_live INDEXED BY backwave_live_parked
    WHERE stage = 'parked' AND queue = :queue AND {known_name}
) OR EXISTS (
    SELECT 1 FROM backwave_ranked INDEXED BY backwave_ranked_parked
    WHERE stage = 'parked' AND queue = :queue AND {known_name}
);

-- name: waiting_queues
WITH RECURSIVE found (name) AS (
    SELECT ''
    UNION ALL
    SELECT (SELECT min(queue) FROM (
        SELECT min(queue) AS queue FROM backwave_live INDEXED BY backwave_live_ready
        WHERE stage = 'ready' AND queue > found.name
        UNION ALL
        SELECT min(queue) AS queue FROM backwave_live INDEXED BY backwave_live_parked
        WHERE stage = 'parked' AND queue > found.name
        UNION ALL
        SELECT min(queue) AS queue FROM backwave_live INDEXED BY backwave_live_last_chance
        WHERE stage = 'last_chance' AND queue > found.name
        UNION ALL
        SELECT min(queue) AS queue FROM backwave_ranked INDEXED BY backwave_ranked_ready
        WHERE stage = 'ready' AND queue > found.name
        UNION ALL
        SELECT min(queue) AS queue FROM backwave_ranked INDEXED BY backwave_ranked_parked
        WHERE stage = 'parked' AND queue > found.name
        UNION ALL
        SELECT min(queue) AS queue FROM backwave_ranked INDEXED BY backwave_ranked_last_chance
        WHERE stage = 'last_chance' AND queue > found.name
    ))
    FROM found WHERE name IS NOT NULL
)
SELECT json_group_array(name) FROM found WHERE name > '';
