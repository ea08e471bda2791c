-- Step 3: the events under the new key, which is `#_key`. If the old key was unique, each event is of the row that
-- step 2 followed, and one that gives it another key gets an added delete for the key that it had.
WITH assumed AS (
    SELECT *, {{was_unique}} AS was_unique, left(_position, -1) || '1' AS removal FROM old_rows
),
halves AS (
    SELECT *,
        CASE WHEN is_added THEN 'd' WHEN was_unique AND differs AND _op = 'u' THEN 'c' ELSE _op END AS op,
        -- The delete comes just before the insert, which takes over its unsent values.
        CASE WHEN is_added AND previous_position < removal AND removal < _position THEN removal ELSE _position END
            AS log_position
        {{each new:, CASE WHEN is_added THEN #_was WHEN was_unique AND (was_live OR _op <> 'd') THEN #_now ELSE # END AS #_key }}
    FROM (VALUES (false), (true)) AS kinds(is_added) CROSS JOIN assumed
    WHERE NOT is_added OR (was_unique AND differs AND _op <> 'd')
)
SELECT *, {{each new: #_key IS NULL AND }} true AS has_no_key,
    lag(op) OVER by_key AS op_before,
    lag(old_key) OVER by_key AS old_key_before,
    lag(log_position) OVER by_key AS position_before,
    lead(op) OVER by_key AS op_after,
    lead(old_key) OVER by_key AS old_key_after,
    lead(log_position) OVER by_key AS position_after
FROM halves
WINDOW by_key AS (PARTITION BY {{each new: #_key, }} true ORDER BY log_position, _arrival ROWS UNBOUNDED PRECEDING)
