-- What 2 March changed: one row for each order that was created, updated or deleted.
SELECT _op, id, status FROM changes('orders', TIMESTAMP '2026-03-02', TIMESTAMP '2026-03-03') ORDER BY id;
