-- The current table: each key's last write, unless a delete follows it and deletes are hard.
WITH followed AS (
    SELECT *,
        lead(log_position) OVER newest_last AS next_position,
        lead(changed_at) OVER newest_last AS next_time,
        max(CASE WHEN op <> 'd' THEN ordinal END) OVER (PARTITION BY {{each key: #, }} true) AS last_write
    FROM {{previous}}
    WINDOW newest_last AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal)
)
SELECT {{each column: #, }}
    coalesce(next_position, log_position) AS _position,
    coalesce(next_time, changed_at) AS _changed_at,
    next_position IS NOT NULL AS _deleted
FROM followed
WHERE ordinal = last_write AND ({{soft_deletes}} OR next_position IS NULL)
