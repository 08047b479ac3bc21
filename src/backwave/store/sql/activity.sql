-- The minutes that housekeeping has folded, and the tallies that it has not got to yet.
SELECT
    at / :step * :step AS start,
    CAST(sum(succeeded) AS bigint), CAST(sum(dead_lettered) AS bigint),
    CAST(sum(cancelled) AS bigint), CAST(sum(attempts) AS bigint),
    CAST(sum(failures) AS bigint), CAST(sum(waited) AS bigint)
FROM (
    SELECT at, queue, succeeded, dead_lettered, cancelled, attempts, failures, waited
    FROM backwave.minutes
    UNION ALL
    SELECT
        at, queue,
        CASE state WHEN 'succeeded' THEN jobs ELSE 0 END,
        CASE state WHEN 'dead_lettered' THEN jobs ELSE 0 END,
        CASE state WHEN 'cancelled' THEN jobs ELSE 0 END,
        attempts, failures, waited
    FROM backwave.tallies WHERE jobs >= 0
) counted
WHERE at >= :since AND {kind}
GROUP BY start
