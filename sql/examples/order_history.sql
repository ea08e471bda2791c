-- Every version of one order.
SELECT status, _valid_from, _valid_to FROM history.orders WHERE id = 1001 ORDER BY _position;
