-- In the order of `KeyRow`. Inside a CASE, the filter cannot lead the scan to an index.
SELECT
    limit_key, count(*) FILTER (WHERE worker IS NULL), count(*) FILTER (WHERE is_due) AS due,
    count(worker), min(due_at) FILTER (WHERE is_due) AS first_due_at
FROM (
    SELECT limit_key, worker, due_at,
        stage NOT IN ('leased', 'awaiting_parents') AND due_at <= :now AS is_due
    FROM backwave.live WHERE CASE WHEN queue = :queue AND (:key = '' OR limit_key = :key) THEN true END
) jobs
GROUP BY limit_key ORDER BY first_due_at NULLS LAST, due DESC, limit_key NULLS LAST LIMIT :limit
