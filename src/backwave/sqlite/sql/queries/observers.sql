-- name: subscribed
SELECT json_group_object(name, json(states)) FROM backwave_observers;

-- name: subscribe
INSERT OR REPLACE INTO backwave_observers (name, states) SELECT key, value FROM json_each(:states);

-- name: unsubscribe
DELETE FROM backwave_observers WHERE name = :observer RETURNING name;

-- name: drop_undelivered
DELETE FROM backwave_deliveries WHERE observer = :observer;

-- name: drop_made
DELETE FROM backwave_deliveries WHERE id IN {ids};

-- name: postpone
UPDATE backwave_deliveries SET due_at = :now + delay.value
FROM json_each(:delays) delay
WHERE backwave_deliveries.id = CAST(delay.key AS INTEGER);

-- name: due
SELECT json_group_array(json_array(id, tries + 1, job_id, name, queue, json(transition))) FROM (
    SELECT * FROM backwave_deliveries INDEXED BY backwave_deliveries_due
    WHERE observer = :observer AND due_at <= :now
    ORDER BY due_at, id LIMIT :limit
);

-- name: lease
UPDATE backwave_deliveries SET due_at = :expires, tries = tries + 1 WHERE id IN {ids};

-- name: next_due
SELECT min(due_at) FROM backwave_deliveries INDEXED BY backwave_deliveries_due
WHERE observer = :observer;
