-- The functions that the library calls carry their own planner settings, which the functions that
-- they call inherit. Their plans are then cached without prepared statements, and are index scans
-- whatever the statistics say.
DO $$
DECLARE
    entry regproc;
BEGIN
    FOREACH entry IN ARRAY ARRAY[
        'backwave.enqueue', 'backwave.claim', 'backwave.release_claims', 'backwave.report',
        'backwave.complete', 'backwave.locked', 'backwave.heartbeat', 'backwave.reap',
        'backwave.settle', 'backwave.purge', 'backwave.tidy', 'backwave.save_schedules',
        'backwave.exchange_deliveries', 'backwave.cancel', 'backwave.retry', 'backwave.change_queue',
        'backwave.outputs', 'backwave.named_schedules', 'backwave.schedule_page',
        'backwave.due_schedules', 'backwave.delete_schedule', 'backwave.unsubscribe',
        'backwave.deliver'
    ] LOOP
        EXECUTE 'ALTER FUNCTION ' || entry::text || '
            SET plan_cache_mode = force_generic_plan
            SET enable_seqscan = off
            SET enable_bitmapscan = off
            SET enable_sort = off
            SET jit = off';
        -- A call must give up before its caller does, or it could still land much later. Those
        -- that run on an application's transaction wait as that transaction chooses.
        IF entry NOT IN ('backwave.enqueue', 'backwave.complete', 'backwave.deliver') THEN
            EXECUTE 'ALTER FUNCTION ' || entry::text || ' SET lock_timeout = 5000';
        END IF;
    END LOOP;
END $$;

-- This one reads no table that could make another plan look better.
ALTER FUNCTION backwave.enqueue_run SET plan_cache_mode = force_generic_plan;

-- Rows of these tables die as fast as they are born, so vacuum goes by a count of dead rows, not by
-- a share of the table. Truncation is off because it takes a lock that would stall claims.
DO $$
DECLARE
    churning regclass;
BEGIN
    FOREACH churning IN ARRAY ARRAY[
        'backwave.live', 'backwave.unsettled_edges', 'backwave.unsettled_orders',
        'backwave.order_holders', 'backwave.starts', 'backwave.tallies', 'backwave.deliveries'
    ] LOOP
        EXECUTE 'ALTER TABLE ' || churning::text || ' SET (
            autovacuum_vacuum_scale_factor = 0.01,
            autovacuum_vacuum_threshold = 2000,
            autovacuum_vacuum_cost_delay = 0,
            vacuum_index_cleanup = true,
            vacuum_truncate = false
        )';
    END LOOP;
END $$;

-- These grow to what retention keeps, and then turn over.
ALTER TABLE backwave.jobs SET (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE backwave.finished SET (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE backwave.tags SET (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE backwave.edges SET (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE backwave.keys SET (autovacuum_vacuum_scale_factor = 0.05);

-- A claim gives each job a second entry here, which then fits without splitting a page.
ALTER INDEX backwave.live_pkey SET (fillfactor = 45);

-- These are updated in place, which needs room on the row's own page.
ALTER TABLE backwave.queues SET (fillfactor = 20);
ALTER TABLE backwave.workers SET (fillfactor = 50);
ALTER TABLE backwave.totals SET (fillfactor = 50);
ALTER TABLE backwave.minutes SET (fillfactor = 80);
