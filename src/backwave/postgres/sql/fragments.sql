-- Pieces that the functions share. The migrator puts each wherever its name stands in braces.

-- name: oldest_first
due_at, id

-- name: claim_order
-- The order in which a queue's due jobs are claimed. The claim's indexes end in it.
priority DESC, {oldest_first}

-- name: is_plain
-- The condition of the index live_plain: the ready jobs that use no feature of the claim.
stage = 'ready' AND priority = 0 AND budgets = '' AND limit_key IS NULL

-- name: is_ranked
-- The condition of the index live_ranked: every other ready job.
stage = 'ready' AND (priority <> 0 OR budgets <> '' OR limit_key IS NOT NULL)

-- name: is_keyed
-- The part of the index live_keyed with the jobs of the queue `q` that have no priority and no cost.
stage = 'ready' AND hold IS NULL AND limit_key IS NOT NULL AND queue = q.name AND priority = 0 AND budgets = ''

-- name: may_run
-- Whether the claimer `c` may start the job once it is due.
(c.names IS NULL OR name = ANY (c.names)) AND (c.suspects OR NOT suspect)
AND (c.knows_checkpoints OR NOT durable) AND coalesce(expires_at > c.now, true)

-- name: most_extensions
-- Of a fair queue's round: see `turn_after`.
3

-- name: long_ago
-4611686018427387904

-- name: never
4611686018427387904

-- name: candidate
ROW(ctid, id, due_at, name, coalesce(limit_key, ''), budgets, cost, 0)::backwave.candidate

-- name: head
-- The cursor, as [due time, id], that skips nothing.
'{-4611686018427387904,0}'::bigint[]

-- name: xid
pg_current_xact_id()::text::bigint

-- name: oldest_xid
-- Every transaction below this one has ended. One that only reads does not hold it back.
pg_snapshot_xmin(pg_current_snapshot())::text::bigint

-- name: last_job_id
coalesce(pg_sequence_last_value('backwave.job_ids'), 0)

-- name: memory_name
-- The setting that holds `p_name` for this schema alone.
'backwave_memory.' || p_name || '_' || 'backwave.job_ids'::regclass::oid::text

-- name: unsettled_from
coalesce(backwave.recall('unsettled')::bigint, 0)

-- name: end_of_time
-- When a job that waits with no deadline is due: the start of the year 9999.
253370764800000000
