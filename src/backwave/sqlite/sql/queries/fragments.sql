-- Pieces that the statements of the other files share.

-- name: ids
(SELECT value FROM json_each(:ids))

-- name: known_name
name IN (SELECT value FROM json_each(:names))

-- name: last_failure
(
    SELECT max(failure.key) FROM json_each(history) failure
    WHERE json_extract(failure.value, '$[3]') IN ('error', 'timeout', 'lease_expired')
)

-- name: history_end
-- The first two arguments of a json_insert that logs a transition: what is kept of the history, and
-- the place after it. With history off the place is the root, which exists, so nothing is inserted.
-- The latest failure takes the oldest place rather than be lost.
CASE
    WHEN :keep = 0 OR json_array_length(history) < :keep THEN history
    ELSE (
        SELECT json_group_array(json(entry.value)) FROM json_each(history) entry
        WHERE entry.key > json_array_length(history) - :keep + 1 OR :keep > 1 AND entry.key = min(
            json_array_length(history) - :keep + 1,
            coalesce(iif(:keep > 2, {last_failure}, NULL), json_array_length(history))
        )
    )
END,
iif(:keep = 0, '$', '$[#]')

-- name: history_is_short
-- Whether it has an entry, and surely room for another: none is shorter than 20 characters.
-- Text can then be appended, which takes half the time of `history_end`.
length(history) BETWEEN 3 AND 20 * :keep

-- name: open_history
substr(history, 1, length(history) - 1)

-- name: schedule_rows
json_group_array(json_array(
    s.name, revision, definition, in_code, paused, passed, next_at, skipped, last_job_id,
    EXISTS (SELECT 1 FROM backwave_live WHERE id = last_job_id)
))

-- name: key_has_live_job
EXISTS (SELECT 1 FROM json_each(k.job_ids) held CROSS JOIN backwave_live l ON l.id = held.value)

-- name: is_added
(NOT in_code OR substr(definition, 1, 14) = '{{"added": true')

-- name: oldest_first
due_at, id

-- name: claim_order
-- The order in which a queue's due jobs are claimed. The claim's indexes end in it. Where only one
-- priority can occur, a statement says `oldest_first`, or SQLite would sort.
priority DESC, {oldest_first}

-- name: may_run
-- Whether the claimer may start a job of `backwave_live` once it is due. Null names stand for any.
(:names IS NULL OR {known_name}) AND (:suspects OR NOT suspect)

-- name: may_run_ranked
{may_run} AND coalesce(expires_at > :now, true)

-- name: of_level
stage = 'ready' AND queue = :queue AND priority = :priority AND budgets = :budgets

-- name: candidates
json_group_array(json_array(id, due_at, name, coalesce(limit_key, ''), json(cost)))

-- name: is_kept
finished_at > json_extract(:cutoffs, '$.' || state)

-- name: wait_is_over
-- Whether the signal of the wait `c` has come, or the children of the gather `c` have finished.
CASE c.kind
    WHEN 'receive' THEN EXISTS (
        SELECT 1 FROM backwave_signals s
        WHERE s.job_id = c.job_id AND s.name = c.key AND coalesce(s.at <= c.deadline, true)
    )
    WHEN 'gather' THEN NOT EXISTS (
        SELECT 1 FROM backwave_children INDEXED BY backwave_children_live
        WHERE spawner = c.job_id AND gather = c.id AND is_live
    )
    ELSE false
END

-- name: checkpoint_rows
SELECT json_group_array(json_array(
    c.id, key, kind, state, c.at, attempt, deadline, children,
    CASE WHEN :key IS NOT NULL OR length(coalesce(c.value, s.value)) <= 2000
        THEN coalesce(c.value, s.value)
    END,
    s.at
))
FROM backwave_checkpoints c
LEFT JOIN backwave_signals s ON kind = 'receive' AND s.job_id = c.job_id AND s.name = key
WHERE c.job_id = :job
