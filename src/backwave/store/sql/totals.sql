SELECT name, queue, state, CAST(sum(jobs) AS bigint) FROM (
    SELECT name, queue, state, jobs FROM backwave.totals
    UNION ALL
    SELECT name, queue, state, jobs FROM backwave.tallies
) tallied
GROUP BY name, queue, state HAVING sum(jobs) > 0
