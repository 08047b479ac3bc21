-- Null once the key has been handed from one job straight to the next.
ALTER TABLE backwave.order_holders ALTER COLUMN job_id DROP NOT NULL;
