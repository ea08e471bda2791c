-- The last step: what to do to which stored event.
WITH paired AS (
    -- An update that changed only the old key was stored as an insert and a delete, and is one update again.
    SELECT *,
        coalesce(op = 'c' AND lead(op) OVER in_record = 'd' AND lead(old_key) OVER in_record <> old_key, false)
            OR coalesce(op = 'd' AND lag(op) OVER in_record = 'c' AND lag(old_key) OVER in_record <> old_key, false) AS is_half,
        -- Another row has taken the key, as when two rows swap theirs.
        coalesce(op_before <> 'd' AND old_key_before <> old_key AND (is_added OR left(position_before, -1) = left(log_position, -1)), false)
            OR coalesce(op_after <> 'd' AND position_after = log_position AND (is_added OR old_key_after <> old_key), false)
            AS is_taken
    FROM {{previous}}
    WINDOW in_record AS (PARTITION BY {{each new: #_key, }} _batch_id, record, is_added ORDER BY _arrival)
),
judged AS (
    SELECT *, op = 'd' AND (is_half OR has_no_key OR (was_unique AND is_taken)) AS is_void,
        CASE WHEN is_half THEN 'u' ELSE op END AS new_op
    FROM paired
)
SELECT _arrival, CASE WHEN is_void THEN 'drop' WHEN is_added THEN 'add' ELSE 'change' END AS action,
    new_op, log_position {{each new:, #_key }}
FROM judged
WHERE CASE WHEN is_added THEN NOT is_void ELSE is_void OR new_op <> _op {{each new: OR (#_key IS DISTINCT FROM #) }} END
UNION ALL
-- A redelivery would no longer look like its first delivery.
SELECT _arrival, 'drop', _op, _position {{each new:, # }} FROM deliveries WHERE is_repeat AND _op <> 't'
ORDER BY _arrival
