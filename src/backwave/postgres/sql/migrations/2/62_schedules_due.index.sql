DROP INDEX IF EXISTS backwave.schedules_due;
