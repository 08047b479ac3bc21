-- name: last_old_minute
SELECT max(at) FROM (SELECT at FROM backwave_minutes WHERE at < :before ORDER BY at LIMIT :limit);

-- name: drop_minutes
DELETE FROM backwave_minutes WHERE at <= :last;

-- name: old_actions
SELECT json_group_array(id) FROM (
    SELECT id FROM backwave_actions WHERE updated_at < :before ORDER BY updated_at LIMIT :limit
);

-- name: drop_actions
DELETE FROM backwave_actions WHERE id IN {ids};

-- name: workers
SELECT json_group_array(json_array(expires_at, json(description))) FROM backwave_workers;

-- name: is_announced
SELECT EXISTS (SELECT 1 FROM backwave_workers WHERE id = :id);

-- name: announce
INSERT INTO backwave_workers (id, expires_at, description) VALUES (:id, :expires_at, :description);

-- name: drop_workers
DELETE FROM backwave_workers WHERE id IN {ids};

-- name: has_statistics
SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1');

-- name: is_analyzed
SELECT EXISTS (SELECT 1 FROM sqlite_stat1 WHERE tbl GLOB 'backwave_*');

-- name: drop_statistics
DELETE FROM sqlite_stat1 WHERE tbl GLOB 'backwave_*';

-- name: change_schema
-- Other connections read the statistics again only when the schema has changed.
CREATE VIEW backwave_replan AS SELECT 1;

-- name: restore_schema
DROP VIEW backwave_replan;

-- name: reload_statistics
-- Despite its name this gathers nothing.
ANALYZE sqlite_master;

-- name: old_spends
SELECT json_group_array(json_array(queue, key, at)), count(*) FROM (
    SELECT queue, key, at FROM backwave_spends INDEXED BY backwave_spends_age
    WHERE kept_until <= :now ORDER BY kept_until LIMIT :limit
);

-- name: drop_spends
DELETE FROM backwave_spends WHERE (queue, key, at) IN (
    SELECT s.queue, s.key, s.at FROM json_each(:spends) old
    CROSS JOIN backwave_spends s ON s.queue = json_extract(old.value, '$[0]')
        AND s.key = json_extract(old.value, '$[1]') AND s.at = json_extract(old.value, '$[2]')
);
