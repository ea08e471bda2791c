-- The history table: a version runs from a write that changes a tracked column to the next such write
-- or delete, and holds the values of its last event.
WITH compared AS (
    SELECT *,
        -- Where a key's clock runs backwards, it is held at the latest time so far.
        max(changed_at) OVER so_far AS clock,
        op = 'd' OR coalesce(lag(op) OVER so_far, 'd') = 'd' OR (tracked IS DISTINCT FROM lag(tracked) OVER so_far) AS is_boundary
    FROM (SELECT *, digest_of({{each tracked: #, }} true) AS tracked FROM {{previous}})
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal ROWS UNBOUNDED PRECEDING)
),
spanned AS (
    SELECT *,
        max(CASE WHEN is_boundary THEN log_position END) OVER so_far AS _position,
        max(CASE WHEN is_boundary THEN clock END) OVER so_far AS _valid_from,
        lead(log_position) OVER so_far AS _end_position,
        lead(clock) OVER so_far AS _valid_to,
        coalesce(lead(is_boundary) OVER so_far, true) AS ends_version
    FROM compared
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT {{each column: #, }} _position, _end_position, _valid_from, _valid_to, _valid_to IS NULL AS _is_current
FROM spanned
WHERE op <> 'd' AND ends_version
