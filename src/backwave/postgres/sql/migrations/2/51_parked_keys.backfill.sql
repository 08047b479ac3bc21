INSERT INTO backwave.parked_keys
SELECT DISTINCT queue, limit_key, 0 FROM backwave.live
WHERE id BETWEEN {first} AND {last} AND CASE WHEN stage = 'parked' THEN true END
ORDER BY queue, limit_key ON CONFLICT DO NOTHING;
