-- The current table: each key's last write, unless a delete follows it and deletes are hard.
-- With hard deletes, the planner drops every window but that of `is_last`.
WITH preceded AS (
    SELECT *,
        {{soft_deletes}} AND {{each key: (# IS NOT DISTINCT FROM lag(#) OVER by_key) AND }}
        op = 'd' AND (lag(op) OVER by_key IS NOT DISTINCT FROM 'd') AS deletes_again
    FROM (SELECT *, bucket_of({{each key: #, }} true) AS bucket FROM {{previous}})
    WINDOW by_key AS (PARTITION BY bucket ORDER BY {{each key: #, }} ordinal ROWS UNBOUNDED PRECEDING)
),
followed AS (
    SELECT *,
        {{each key: (# IS DISTINCT FROM lead(#) OVER by_key) OR }} false AS is_last,
        {{each key: (# IS DISTINCT FROM lead(#, 2) OVER by_key) OR }} false AS is_last_or_next_is,
        lead(op) OVER by_key AS next_op,
        lead(log_position) OVER by_key AS next_position,
        lead(changed_at) OVER by_key AS next_time
    FROM preceded
    WHERE NOT deletes_again
    WINDOW by_key AS (PARTITION BY bucket ORDER BY {{each key: #, }} ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT {{each column: #, }}
    CASE WHEN is_last OR NOT {{soft_deletes}} THEN log_position ELSE next_position END AS _position,
    CASE WHEN is_last OR NOT {{soft_deletes}} THEN changed_at ELSE next_time END AS _changed_at,
    NOT is_last AS _deleted
FROM followed
WHERE op <> 'd' AND (is_last OR ({{soft_deletes}} AND next_op = 'd' AND is_last_or_next_is))
