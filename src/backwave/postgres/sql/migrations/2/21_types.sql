-- Jobs that differ only in their payloads, which are joined by line breaks. `first` is the position
-- of the group's first job in the call, from 1; a negative parent is such a position too.
-- The type `run` stays as it was, for the enqueues that are under way while this version arrives.
CREATE TYPE backwave.job_group AS (
    first integer,
    size integer,
    payloads text,
    name text COLLATE "C",
    queue text,
    enqueued_at bigint,
    due_at bigint,
    context text,
    trace text,
    scheduled_for bigint,
    tags text[],
    parents bigint[],
    despite_parents boolean,
    idempotency_key text COLLATE "C",
    key_expires_at bigint,
    unique_key text COLLATE "C",
    unique_until_started boolean,
    limit_key text,
    order_key text,
    priority smallint
);
