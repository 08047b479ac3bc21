SELECT coalesce(
    (SELECT {live_state} FROM backwave.live WHERE id = t.job_id),
    (SELECT CAST(state AS text) FROM backwave.finished WHERE id = t.job_id)
) AS job_state, count(*)
FROM backwave.tags t WHERE tag = :tag AND {kind}
GROUP BY job_state
