SELECT count(*) FROM (
    SELECT job_id FROM backwave.tags WHERE tag = :tag AND job_id < :before LIMIT :most
) tagged
