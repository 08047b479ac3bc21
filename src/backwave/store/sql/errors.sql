-- Inside a CASE, the filter cannot lead the scan away from the index of dead letters.
-- A group whose errors are all the same is named by that error, and any other by their pattern.
SELECT
    name, coalesce(CASE WHEN count(*) = 1 THEN max(error) ELSE pattern END, ''),
    coalesce(max(error), ''), CAST(sum(jobs) AS bigint), max(last_at), max(last_id)
FROM (
    SELECT
        name, error, {pattern} AS pattern,
        count(*) AS jobs, max(finished_at) AS last_at, max(id) AS last_id
    FROM backwave.finished f
    WHERE state = 'dead_lettered' AND CASE WHEN {kind} THEN true END
    GROUP BY error, name
) errors
GROUP BY pattern, name
ORDER BY sum(jobs) DESC, max(last_id) DESC LIMIT :limit
