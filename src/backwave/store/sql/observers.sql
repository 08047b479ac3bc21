SELECT
    name, {states},
    (SELECT count(*) FROM backwave.deliveries WHERE observer = o.name),
    (SELECT coalesce(max(tries), 0) FROM backwave.deliveries WHERE observer = o.name)
FROM backwave.observers o ORDER BY name
