SELECT queue, count(*) FROM backwave.finished
WHERE state = 'cancelled' AND finished_at > :since AND error = :error
GROUP BY queue
