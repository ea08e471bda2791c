-- Events that arrived more than once. The raw table keeps every copy, and the others count one.
SELECT id, status, count(*) AS deliveries FROM raw.orders GROUP BY id, status, _position HAVING count(*) > 1;
