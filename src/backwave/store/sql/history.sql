SELECT name, queue, {history} FROM backwave.live WHERE id = :id
UNION ALL
SELECT name, queue, {history} FROM backwave.finished WHERE id = :id
