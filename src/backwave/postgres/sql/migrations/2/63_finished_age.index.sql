DROP INDEX IF EXISTS backwave.finished_age;
