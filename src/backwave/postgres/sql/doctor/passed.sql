-- A row if more than so many jobs have succeeded since an instant.
SELECT true FROM backwave.finished WHERE state = 'succeeded' AND finished_at > %s OFFSET %s LIMIT 1
