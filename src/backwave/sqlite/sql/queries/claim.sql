-- A waiting job is in `backwave_live` alone, or, if it has an option that version 1 lacks, is ranked.

-- name: rules
SELECT json_group_object(name, json_array(paused, job_limit, key_limit, rate, rate_per, rate_used))
FROM json_each(:queues) asked
CROSS JOIN backwave_queues ON name = asked.value
WHERE paused OR coalesce(job_limit, key_limit, rate) IS NOT NULL;

-- name: running
SELECT count(*) FROM backwave_live INDEXED BY backwave_live_leased
WHERE stage = 'leased' AND queue = :queue;

-- name: running_by_key
SELECT json_group_object(limit_key, jobs) FROM (
    SELECT limit_key, count(*) AS jobs FROM backwave_live INDEXED BY backwave_live_leased
    WHERE stage = 'leased' AND queue = :queue AND limit_key IS NOT NULL
    GROUP BY limit_key
);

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
UPDATE backwave_queues SET rate_used = rate_used + :jobs WHERE name = :queue;

-- name: last_chance
-- The first of each table.
WITH saturated AS (SELECT value FROM json_each(:saturated))
SELECT json_array((
    SELECT id FROM backwave_live INDEXED BY backwave_live_last_chance
    WHERE stage = 'last_chance' AND {claimable} AND (limit_key IS NULL OR limit_key NOT IN saturated)
    ORDER BY {oldest_first} LIMIT 1
), (
    SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_last_chance
    WHERE stage = 'last_chance' AND {claimable} AND (limit_key IS NULL OR limit_key NOT IN saturated)
    ORDER BY {claim_order} LIMIT 1
));

-- name: priorities
-- Those that the queue's ranked jobs have, found by hopping from one to the next.
WITH RECURSIVE found (level) AS (
    SELECT 101
    UNION ALL
    SELECT (
        SELECT max(priority) FROM backwave_ranked INDEXED BY backwave_ranked_ready
        WHERE stage = 'ready' AND queue = :queue AND priority < level
    )
    FROM found WHERE level IS NOT NULL
)
SELECT json_group_array(level) FROM found WHERE level < 101;

-- name: ready
-- The due jobs of one priority.
SELECT json_group_array(id) FROM (
    SELECT id, due_at FROM backwave_live INDEXED BY backwave_live_ready
    WHERE stage = 'ready' AND :priority = 0 AND {claimable}
        AND due_at >= :after_due AND (due_at > :after_due OR id > :after_id)
    UNION ALL
    SELECT id, due_at FROM backwave_ranked INDEXED BY backwave_ranked_ready
    WHERE stage = 'ready' AND priority = :priority AND {claimable}
        AND due_at >= :after_due AND (due_at > :after_due OR id > :after_id)
    ORDER BY {oldest_first} LIMIT :room
);

-- name: parked_keys
WITH RECURSIVE found (parked_key) AS (
    SELECT ''
    UNION ALL
    SELECT (
        SELECT min(limit_key) FROM (
            SELECT min(limit_key) AS limit_key FROM backwave_live INDEXED BY backwave_live_parked
            WHERE stage = 'parked' AND queue = :queue AND limit_key > parked_key
            UNION ALL
            SELECT min(limit_key) FROM backwave_ranked INDEXED BY backwave_ranked_parked
            WHERE stage = 'parked' AND queue = :queue AND limit_key > parked_key
        )
    )
    FROM found WHERE parked_key IS NOT NULL
)
SELECT json_group_array(parked_key) FROM found WHERE parked_key > '';

-- name: parked_heads
-- The first jobs of these keys, from each table.
SELECT json_group_array(head.id) FROM json_each(:keys) wanted
CROSS JOIN backwave_live head ON head.id IN (
    SELECT * FROM (
        SELECT id FROM backwave_live INDEXED BY backwave_live_parked
        WHERE stage = 'parked' AND limit_key = wanted.value AND {claimable}
        ORDER BY {oldest_first} LIMIT :per_key
    )
    UNION ALL
    SELECT * FROM (
        SELECT id FROM backwave_ranked INDEXED BY backwave_ranked_parked
        WHERE stage = 'parked' AND limit_key = wanted.value AND {claimable}
        ORDER BY {claim_order} LIMIT :per_key
    )
);

-- name: in_claim_order
-- These jobs, as [id, limit key].
SELECT json_group_array(json_array(id, limit_key)) FROM (
    SELECT l.id AS id, coalesce(r.priority, 0) AS priority, l.due_at AS due_at, l.limit_key
    FROM json_each(:ids) wanted
    CROSS JOIN backwave_live l ON l.id = wanted.value
    LEFT JOIN backwave_ranked r ON r.id = l.id
    ORDER BY {claim_order}
);

-- name: park
UPDATE backwave_live SET stage = 'parked' WHERE id IN {ids} AND +stage = 'ready';

-- name: park_ranked
UPDATE backwave_ranked SET stage = 'parked' WHERE id IN {ids};

-- name: unrank
DELETE FROM backwave_ranked WHERE id IN {ids};

-- name: leases
-- The jobs as their leases will be, in the order given; the due time and the place of the last one
-- of priority 0; whether any of them holds a key until it starts; and how many are ranked.
SELECT
    json_group_array(json_array(
        l.id, attempt + 1, failures, l.name, l.queue, payload, enqueued_at, l.suspect,
        json(CASE WHEN coalesce(tags, context, trace, scheduled_for, parents) IS NOT NULL
            THEN json_array(json(tags), context, trace, scheduled_for, json(parents))
        END)
    )),
    max(l.due_at) FILTER (WHERE coalesce(priority, 0) = 0),
    max(chosen.key) FILTER (WHERE coalesce(priority, 0) = 0),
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
    history = json_insert({history_end}, json_array(:now, 'leased', attempt + 1, NULL, NULL))
WHERE id IN {ids};

-- name: first_due
-- The earliest due time in a span among the ready jobs: of these names, or with null of any.
SELECT min(due_at) FROM (
    SELECT * FROM (
        SELECT due_at FROM backwave_live INDEXED BY backwave_live_ready
        WHERE stage = 'ready' AND queue = :queue AND due_at > :after AND due_at <= :until
            AND (:names IS NULL OR {known_name})
        ORDER BY due_at LIMIT 1
    )
    UNION ALL
    SELECT (
        SELECT due_at FROM backwave_ranked INDEXED BY backwave_ranked_ready
        WHERE stage = 'ready' AND queue = :queue AND priority = level.value
            AND due_at > :after AND due_at <= :until AND (:names IS NULL OR {known_name})
        ORDER BY due_at LIMIT 1
    )
    FROM json_each(:priorities) level
);

-- name: has_parked
SELECT EXISTS (
    SELECT 1 FROM backwave_live INDEXED BY backwave_live_parked
    WHERE stage = 'parked' AND queue = :queue AND {known_name}
) OR EXISTS (
    SELECT 1 FROM backwave_ranked INDEXED BY backwave_ranked_parked
    WHERE stage = 'parked' AND queue = :queue AND {known_name}
);
