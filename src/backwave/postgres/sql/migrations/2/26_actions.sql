-- What operators did from the dashboard or the command line. A row is written before its action.
CREATE TABLE backwave.actions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at bigint NOT NULL,
    updated_at bigint NOT NULL,
    done bigint,  -- With `total`, how far an action on many jobs has come.
    total bigint,
    should_stop boolean NOT NULL DEFAULT false,
    operator text NOT NULL,
    source text NOT NULL,
    subject text COLLATE "C" NOT NULL,
    token text COLLATE "C" UNIQUE,  -- The same for a form that is sent twice.
    description text NOT NULL,
    outcome text  -- Null while it is under way.
);

CREATE INDEX actions_age ON backwave.actions (updated_at);
CREATE INDEX actions_subject ON backwave.actions (subject, id);
