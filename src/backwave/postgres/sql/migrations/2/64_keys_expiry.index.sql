DROP INDEX IF EXISTS backwave.keys_expiry;
