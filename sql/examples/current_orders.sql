-- The orders as they are now.
SELECT id, item, amount, status FROM orders ORDER BY id;
