-- False only if a worker would find nothing to claim, reap, settle, tick or deliver before
-- `p_until`. It is cheap, and says true when in doubt: for a long backlog, or a table that is locked.
CREATE OR REPLACE FUNCTION backwave.needs_poll(p_until bigint) RETURNS boolean
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET lock_timeout = 10
AS $$
BEGIN
    RETURN (
        SELECT count(*) = 500 OR count(*) FILTER (
            WHERE stage = 'leased' OR expires_at <= p_until
                OR due_at <= p_until AND stage <> 'awaiting_parents'
        ) > 0
        FROM (SELECT stage, due_at, expires_at FROM backwave.live ORDER BY id LIMIT 500) first
    ) OR EXISTS (
        SELECT FROM backwave.schedules
        WHERE (NOT in_code OR starts_with(definition, '{"added": true')) AND next_at <= p_until
    ) OR EXISTS (SELECT FROM backwave.deliveries) OR backwave.unsettled();
EXCEPTION WHEN lock_not_available THEN
    RETURN true;
END $$;
