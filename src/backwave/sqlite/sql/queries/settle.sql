-- name: edges
-- The oldest unsettled edges, as [id, parent, child, the parent is live, its final state, the edge
-- is still open, the child runs despite its parents].
SELECT json_group_array(json_array(
    u.id, u.parent, u.child,
    EXISTS (SELECT 1 FROM backwave_live WHERE id = u.parent),
    (SELECT state FROM backwave_finished WHERE id = u.parent),
    EXISTS (SELECT 1 FROM backwave_edges WHERE parent = u.parent AND child = u.child AND NOT met)
        AND EXISTS (SELECT 1 FROM backwave_live WHERE id = u.child),
    (SELECT despite_parents FROM backwave_jobs WHERE id = u.child)
))
FROM (SELECT * FROM backwave_unsettled_edges ORDER BY id LIMIT :limit) u;

-- name: drop_edges
DELETE FROM backwave_unsettled_edges WHERE id <= :last;

-- name: flag_parents
UPDATE backwave_live SET has_children = true WHERE id IN {ids} AND NOT has_children;

-- name: meet_edges
UPDATE backwave_edges SET met = true
FROM json_each(:edges) edge
WHERE backwave_edges.parent = json_extract(edge.value, '$[0]')
    AND child = json_extract(edge.value, '$[1]');

-- name: count_parents
UPDATE backwave_live SET unmet_parents = unmet_parents - met.value
FROM json_each(:counts) met
WHERE backwave_live.id = CAST(met.key AS INTEGER);

-- name: freed
SELECT json_group_array(l.id)
FROM json_each(:ids) child
CROSS JOIN backwave_live l ON l.id = child.value
WHERE unmet_parents = 0;

-- name: free
UPDATE backwave_live SET
    stage = iif(order_key IS NULL, 'ready', 'behind'),
    due_at = max(due_at, :now),
    history = json_insert({history_end}, json_array(:now, 'pending', attempt, NULL, NULL))
WHERE id IN {ids};

-- name: heads
-- The last of the oldest unsettled order keys, and the jobs that may now hold those keys.
-- A holder leaves a row to settle when it finishes, and so does a head whose parents are met.
WITH taken AS MATERIALIZED (SELECT * FROM backwave_unsettled_orders ORDER BY id LIMIT :limit)
SELECT (SELECT max(id) FROM taken), json_group_array(head.id)
FROM (SELECT DISTINCT queue, order_key FROM taken) k
CROSS JOIN backwave_live head ON head.id = (
    SELECT id FROM backwave_live INDEXED BY backwave_live_ordered
    WHERE queue = k.queue AND order_key = k.order_key
    ORDER BY id LIMIT 1
)
WHERE head.stage = 'behind' AND NOT EXISTS (
    SELECT 1 FROM backwave_order_holders WHERE queue = k.queue AND order_key = k.order_key
);

-- name: last_order
SELECT coalesce(max(id), 0) FROM backwave_unsettled_orders;

-- name: dependents
-- The open edges of these parents, and the last unsettled order key.
SELECT json_group_array(json_array(parent, child)), (SELECT coalesce(max(id), 0) FROM backwave_unsettled_orders)
FROM (
    SELECT e.parent, e.child
    FROM json_each(:ids) moved
    CROSS JOIN backwave_edges e ON e.parent = moved.value AND NOT met
    CROSS JOIN backwave_live l ON l.id = e.child
    LIMIT :limit
);

-- name: next_holders
-- The jobs that may hold the order keys that an outcome has just released.
SELECT json_group_array(head.id)
FROM backwave_unsettled_orders k
CROSS JOIN backwave_live head ON head.id = (
    SELECT id FROM backwave_live INDEXED BY backwave_live_ordered
    WHERE queue = k.queue AND order_key = k.order_key
    ORDER BY id LIMIT 1
)
WHERE k.id > :after AND head.stage = 'behind';

-- name: drop_held_orders
DELETE FROM backwave_unsettled_orders AS k WHERE id > :after AND EXISTS (
    SELECT 1 FROM backwave_order_holders WHERE queue = k.queue AND order_key = k.order_key
);

-- name: any_due
SELECT EXISTS (
    SELECT 1 FROM json_each(:ids) freed CROSS JOIN backwave_live l ON l.id = freed.value WHERE due_at <= :now
);

-- name: drop_orders
DELETE FROM backwave_unsettled_orders WHERE id <= :last;

-- name: hold_orders
INSERT INTO backwave_order_holders (queue, order_key, job_id)
SELECT queue, order_key, l.id
FROM json_each(:ids) head
CROSS JOIN backwave_live l ON l.id = head.value;

-- name: make_ready
UPDATE backwave_live SET stage = 'ready' WHERE id IN {ids};
