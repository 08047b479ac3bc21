-- What operators did from the dashboard or the command line. A row is written before its action.
CREATE TABLE IF NOT EXISTS backwave_actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    done INTEGER,  -- With `total`, how far an action on many jobs has come.
    total INTEGER,
    should_stop INTEGER NOT NULL DEFAULT 0,
    operator TEXT NOT NULL,
    source TEXT NOT NULL,
    subject TEXT NOT NULL,
    token TEXT,  -- The same for a form that is sent twice.
    description TEXT NOT NULL,
    outcome TEXT  -- Null while it is under way.
);

CREATE UNIQUE INDEX IF NOT EXISTS backwave_actions_token ON backwave_actions (token);
CREATE INDEX IF NOT EXISTS backwave_actions_age ON backwave_actions (updated_at);
CREATE INDEX IF NOT EXISTS backwave_actions_subject ON backwave_actions (subject);
