-- Each order, with the city that its customer lived in when it was placed.
WITH placed AS (
    SELECT id, customer_id, min(_valid_from) AS placed_at FROM history.orders GROUP BY id, customer_id
)
SELECT placed.id, customer.name, customer.city
FROM placed
JOIN history.customers AS customer
    ON customer.id = placed.customer_id
    AND customer._valid_from <= placed.placed_at
    AND (customer._valid_to IS NULL OR customer._valid_to > placed.placed_at)
ORDER BY placed.id;
