-- The options of the worker that started last, for callers in SQL, who have no store to ask.
CREATE TABLE backwave.store_options (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    keep integer NOT NULL,
    hints boolean NOT NULL,
    max_payload_bytes integer NOT NULL,
    max_wire_name_length integer NOT NULL,
    max_parents integer NOT NULL,
    max_signals_per_job integer NOT NULL
);
