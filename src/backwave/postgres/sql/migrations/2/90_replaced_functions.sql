-- Only functions that have been replaced called these.
DROP FUNCTION backwave.admit(backwave.stamp, backwave.run[], bigint[], jsonb, boolean);
DROP FUNCTION backwave.allowance(bigint, backwave.queues);
DROP FUNCTION backwave.choose_by_key(bigint, backwave.queues, integer, text[], boolean);
DROP FUNCTION backwave.lease(backwave.stamp, text, tid[], text, bigint, bigint, text[], integer[]);
DROP FUNCTION backwave.finish(
    backwave.stamp, bigint[], text, integer[], backwave.job_state, text, integer, jsonb, text
);
DROP FUNCTION backwave.meet(backwave.stamp, tid[]);
DROP TYPE backwave.loose_end;
