-- Triggers keep the new tables right, because they also bind the processes of version 1.
-- Each condition runs for every job. An IN list of three would build a table each time.

CREATE TRIGGER IF NOT EXISTS backwave_rank AFTER UPDATE OF stage ON backwave_live
WHEN (new.stage = 'ready' OR new.stage = 'parked' OR new.stage = 'last_chance') AND (
    EXISTS (SELECT 1 FROM backwave_job_options WHERE id = new.id)
    OR new.limit_key IS NOT NULL AND EXISTS (
        SELECT 1 FROM backwave_queue_options WHERE name = new.queue AND (fair OR key_rate IS NOT NULL)
    )
    OR new.stage = 'parked' AND NOT EXISTS (
        SELECT 1 FROM backwave_parked_keys WHERE queue = new.queue AND key = new.limit_key
    )
)
BEGIN
    INSERT OR IGNORE INTO backwave_parked_keys
    SELECT new.queue, new.limit_key, 0 WHERE new.stage = 'parked';

    INSERT OR REPLACE INTO backwave_ranked
    SELECT
        new.id, new.queue, new.stage, coalesce(json_extract(options, '$.priority'), 0), new.due_at,
        new.limit_key, new.name, new.suspect, json_extract(options, '$.expires_at'),
        json_extract(options, '$.cost'), coalesce(json_extract(options, '$.budgets'), ''), NULL
    FROM (SELECT (SELECT options FROM backwave_job_options WHERE id = new.id) AS options)
    WHERE options IS NOT NULL OR new.limit_key IS NOT NULL AND EXISTS (
        SELECT 1 FROM backwave_queue_options WHERE name = new.queue AND (fair OR key_rate IS NOT NULL)
    );

    UPDATE backwave_live SET stage = 'behind'
    WHERE id = (SELECT id FROM backwave_ranked WHERE id = new.id);
END;

-- Of the rows that are inserted, only those of an operator's retry have `has_children`.
CREATE TRIGGER IF NOT EXISTS backwave_rank_new AFTER INSERT ON backwave_live
WHEN new.has_children OR new.limit_key IS NOT NULL AND EXISTS (
    SELECT 1 FROM backwave_queue_options WHERE name = new.queue AND (fair OR key_rate IS NOT NULL)
)
BEGIN
    UPDATE backwave_live SET stage = stage WHERE id = new.id;
    UPDATE backwave_job_options SET expires_at = json_extract(options, '$.expires_at')
    WHERE id = new.id AND new.has_children;
    UPDATE backwave_children SET is_live = true WHERE id = new.id;
END;

CREATE TRIGGER IF NOT EXISTS backwave_unrank AFTER DELETE ON backwave_live
WHEN old.stage = 'behind' OR EXISTS (SELECT 1 FROM backwave_job_options WHERE id = old.id)
BEGIN
    DELETE FROM backwave_ranked WHERE id = old.id;
    UPDATE backwave_job_options SET expires_at = NULL WHERE id = old.id AND expires_at IS NOT NULL;
    UPDATE backwave_children SET is_live = false WHERE id = old.id;
    INSERT OR IGNORE INTO backwave_unsettled_waits
    SELECT spawner FROM backwave_children WHERE id = old.id
    UNION ALL
    SELECT old.id WHERE EXISTS (SELECT 1 FROM backwave_children WHERE spawner = old.id AND is_live);
END;

CREATE TRIGGER IF NOT EXISTS backwave_purged AFTER DELETE ON backwave_jobs
BEGIN
    DELETE FROM backwave_job_options WHERE id = old.id;
    DELETE FROM backwave_checkpoints WHERE job_id = old.id;
    DELETE FROM backwave_signals WHERE job_id = old.id;
    DELETE FROM backwave_large_outputs WHERE job_id = old.id;
    UPDATE backwave_checkpoints SET is_whole = false
    WHERE id = (SELECT gather FROM backwave_children WHERE id = old.id);
    DELETE FROM backwave_children WHERE id = old.id;
END;

CREATE TRIGGER IF NOT EXISTS backwave_unpark_ranked AFTER UPDATE OF key_limit ON backwave_queues
WHEN new.key_limit IS NULL AND old.key_limit IS NOT NULL
    AND (SELECT key_rate FROM backwave_queue_options WHERE name = new.name) IS NULL
BEGIN
    UPDATE backwave_ranked SET stage = 'ready' WHERE stage = 'parked' AND queue = new.name;
END;
