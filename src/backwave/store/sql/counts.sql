-- In the order of `JobState`. One statement, so that a job on the move is counted exactly once.
SELECT * FROM (
    SELECT
        count(*) FILTER (WHERE stage NOT IN ('awaiting_parents', 'leased')) AS pending,
        count(*) FILTER (WHERE stage = 'awaiting_parents') AS awaiting_parents,
        count(*) FILTER (WHERE stage = 'leased') AS leased
    FROM backwave.live WHERE {unfinished} AND {kind}
) unfinished, (
    SELECT
        CAST(coalesce(sum(jobs) FILTER (WHERE state = 'succeeded'), 0) AS bigint) AS succeeded,
        CAST(coalesce(sum(jobs) FILTER (WHERE state = 'dead_lettered'), 0) AS bigint) AS dead,
        CAST(coalesce(sum(jobs) FILTER (WHERE state = 'cancelled'), 0) AS bigint) AS cancelled
    FROM (
        SELECT name, queue, state, jobs FROM backwave.totals
        UNION ALL
        SELECT name, queue, state, jobs FROM backwave.tallies
    ) tallied
    WHERE {kind}
) finished
