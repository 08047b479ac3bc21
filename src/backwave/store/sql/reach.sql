-- How far the newest entries of a tag reach.
SELECT count(*), coalesce(min(job_id), 0), coalesce(max(job_id), 0)
FROM (SELECT job_id {tagged} ORDER BY job_id DESC LIMIT :most) newest
