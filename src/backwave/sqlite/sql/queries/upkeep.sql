-- name: purgeable
SELECT json_group_array(id) FROM (
    SELECT id FROM backwave_finished f INDEXED BY backwave_finished_age
    WHERE state = :state AND finished_at <= :before AND NOT EXISTS (
        SELECT 1 FROM backwave_edges e CROSS JOIN backwave_live l ON l.id = e.child
        WHERE e.parent = f.id
    )
    ORDER BY finished_at LIMIT :limit
);

-- name: drop_tags
DELETE FROM backwave_tags WHERE (tag, job_id) IN (
    SELECT t.tag, t.job_id
    FROM json_each(:ids) gone
    CROSS JOIN backwave_jobs j ON j.id = gone.value
    CROSS JOIN json_each(j.tags) listed
    CROSS JOIN backwave_tags t ON t.tag = listed.value AND t.job_id = j.id
);

-- name: drop_edges
DELETE FROM backwave_edges WHERE parent IN {ids};

-- name: drop_jobs
DELETE FROM backwave_jobs WHERE id IN {ids};

-- name: lapsed_keys
SELECT json_group_array(json_array(scope, name, key)), count(*) FROM (
    SELECT scope, name, key FROM backwave_keys k INDEXED BY backwave_keys_expiry
    WHERE expires_at <= :now AND NOT {key_has_live_job}
    ORDER BY expires_at LIMIT :limit
);

-- name: drop_keys
DELETE FROM backwave_keys WHERE (scope, name, key) IN (
    SELECT k.scope, k.name, k.key
    FROM json_each(:keys) lapsed
    CROSS JOIN backwave_keys k
        ON k.scope = json_extract(lapsed.value, '$[0]')
        AND k.name = json_extract(lapsed.value, '$[1]')
        AND k.key = json_extract(lapsed.value, '$[2]')
);

-- name: last_old_minute
SELECT max(at) FROM (SELECT at FROM backwave_minutes WHERE at < :before ORDER BY at LIMIT :limit);

-- name: drop_minutes
DELETE FROM backwave_minutes WHERE at <= :last;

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
