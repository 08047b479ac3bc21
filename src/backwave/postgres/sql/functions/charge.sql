-- Counts jobs that are about to start against their keys' rates and their budgets, whose rows the
-- caller has locked. A spend is never dated before an earlier one, whatever the claimers' clocks say.
CREATE OR REPLACE FUNCTION backwave.charge(p_now bigint, q backwave.queues, p_rows tid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH starting AS MATERIALIZED (
        SELECT limit_key, cost FROM backwave.live WHERE ctid = ANY (p_rows)
    ), spent (queue, key, amount, per) AS (
        SELECT q.name, limit_key, count(*), q.key_rate_per FROM starting
        WHERE q.key_rate IS NOT NULL AND limit_key IS NOT NULL GROUP BY limit_key
        UNION ALL
        SELECT '', key, sum(value::bigint), (
            SELECT per FROM backwave.budgets WHERE name = key COLLATE "C"
        )
        FROM starting, jsonb_each(cost) GROUP BY key
    )
    INSERT INTO backwave.spends AS old
    SELECT
        spent.queue, spent.key, greatest(p_now, newest.at), amount,
        coalesce(newest.total, 0) + amount,
        -- A claim that set out a while ago still needs the spends of its own window.
        greatest(p_now, newest.at) + per + 60000000
    FROM spent LEFT JOIN LATERAL (
        SELECT at, total FROM backwave.spends
        WHERE queue = spent.queue COLLATE "C" AND key = spent.key COLLATE "C"
        ORDER BY at DESC LIMIT 1
    ) newest ON true
    WHERE per IS NOT NULL
    ON CONFLICT (queue, key, at) DO UPDATE
    SET amount = old.amount + excluded.amount, total = excluded.total;
END $$;
