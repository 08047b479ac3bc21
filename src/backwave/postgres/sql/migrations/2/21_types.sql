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
    priority smallint,
    expires_at bigint,
    cost jsonb,
    debounce_key text COLLATE "C",
    debounce_until bigint
);

-- A job with an order key that has just finished.
CREATE TYPE backwave.order_end AS (
    id bigint,
    queue text COLLATE "C",
    order_key text COLLATE "C",
    is_holder boolean,
    order_floor bigint
);

-- Who claims. With no names it stands for any worker.
CREATE TYPE backwave.claimer AS (
    now bigint,
    names text[],
    suspects boolean,
    queues text[],
    knows_checkpoints boolean
);

-- A job that a claim may take. `lap` places it in a fair queue's rounds.
CREATE TYPE backwave.candidate AS (
    row_id tid,
    id bigint,
    due_at bigint,
    name text,
    key text COLLATE "C",  -- Its limit key, or ''.
    budgets text,
    cost jsonb,
    lap bigint
);
