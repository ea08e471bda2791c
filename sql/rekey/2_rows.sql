-- Step 2: follow each value of the old key as though it were one row. `#_was` is that row's new key before the event,
-- and `#_now` after it.
WITH eras AS (
    -- A truncate ends every row of its source table.
    SELECT *, sum(CASE WHEN _clears_below NOT LIKE '%0' THEN 1 ELSE 0 END)
        OVER (PARTITION BY {{each source: #, }} true ORDER BY _position, _arrival ROWS UNBOUNDED PRECEDING) AS era
    FROM deliveries
    WHERE NOT is_repeat
),
written AS (
    SELECT *,
        {{each new: CASE WHEN last_value(CASE WHEN #_sent THEN # IS NOT NULL END) IGNORE NULLS OVER so_far
            THEN last_value(CASE WHEN #_sent THEN # END) IGNORE NULLS OVER so_far END AS #_now, }}
        lag(_op) OVER so_far AS previous_op,
        lag(_position) OVER so_far AS previous_position
    FROM eras
    WHERE _op <> 't'
    WINDOW so_far AS (PARTITION BY {{each old: #, }} {{each source: #, }} era ORDER BY _position, _arrival ROWS UNBOUNDED PRECEDING)
),
preceded AS (
    SELECT *, {{each new: lag(#_now) OVER so_far AS #_was, }} coalesce(previous_op, 'd') <> 'd' AS was_live
    FROM written
    WINDOW so_far AS (PARTITION BY {{each old: #, }} {{each source: #, }} era ORDER BY _position, _arrival ROWS UNBOUNDED PRECEDING)
)
SELECT *, digest_of({{each old: #, }} true) AS old_key,
    was_live AND ({{each new: (CASE WHEN _op = 'd' THEN # ELSE #_now END IS DISTINCT FROM #_was) OR }} false) AS differs,
    -- Where a delete has only the key, Debezium fills the columns that cannot be null with an empty text or a zero.
    was_live AND _op = 'd' AND ({{each new: ((# IS DISTINCT FROM #_was) AND coalesce(as_text(#), '') IN ('', '0')) OR }} false)
        AS has_only_old_key
FROM preceded
