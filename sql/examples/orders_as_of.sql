-- The orders as they were on the morning of 2 March.
SELECT id, item, status FROM as_of('orders', TIMESTAMP '2026-03-02 09:00:00') ORDER BY id;
