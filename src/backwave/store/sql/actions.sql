-- name: columns
id, at, updated_at, done, total, should_stop, operator, source, subject, description, outcome;

-- name: begin
INSERT INTO backwave.actions (at, updated_at, operator, source, subject, token, description)
VALUES (:now, :now, :operator, :source, :subject, :token, :description)
ON CONFLICT (token) DO NOTHING RETURNING id;

-- name: advance
UPDATE backwave.actions SET updated_at = :now, done = :done, total = :total WHERE id = :id
RETURNING should_stop;

-- name: end
UPDATE backwave.actions SET updated_at = :now, outcome = :outcome WHERE id = :id RETURNING id;

-- name: ask_to_stop
UPDATE backwave.actions SET should_stop = true WHERE id = :id AND outcome IS NULL RETURNING id;

-- name: withdraw
DELETE FROM backwave.actions WHERE id = :id RETURNING id;

-- name: by_token
SELECT {columns} FROM backwave.actions WHERE token = :token;

-- name: newest
SELECT {columns} FROM backwave.actions WHERE id < :before ORDER BY id DESC LIMIT :limit;

-- name: newest_of_subject
SELECT {columns} FROM backwave.actions WHERE subject = :subject AND id < :before
ORDER BY subject DESC, id DESC LIMIT :limit;
