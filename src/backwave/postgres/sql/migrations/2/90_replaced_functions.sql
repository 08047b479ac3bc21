-- Only functions that have been replaced called these.
DROP FUNCTION backwave.admit(backwave.stamp, backwave.run[], bigint[], jsonb, boolean);
DROP FUNCTION backwave.allowance(bigint, backwave.queues);
