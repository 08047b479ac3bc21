-- Inside a CASE, the filter cannot lead the scan away from the index of dead letters.
SELECT name, coalesce(error, ''), count(*), max(finished_at), max(id)
FROM backwave.finished
WHERE state = 'dead_lettered' AND CASE WHEN {kind} THEN true END
GROUP BY error, name
ORDER BY count(*) DESC, max(id) DESC LIMIT :limit
