INSERT OR IGNORE INTO backwave_parked_keys
SELECT DISTINCT queue, limit_key, 0 FROM backwave_live
WHERE id BETWEEN {first} AND {last} AND +stage = 'parked';
