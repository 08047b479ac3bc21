DROP INDEX IF EXISTS backwave.live_ready;
