-- Step 1b: where rows swap keys, the row that takes a key can be logged before the row that gives it up. A delete
-- is passed over if it follows an insert on a live row, and its old image is that earlier row.
WITH imaged AS (
    SELECT *, digest_of({{each column: #, }} true) AS image FROM {{previous}}
),
neighbours AS (
    SELECT *,
        lag(op) OVER so_far AS previous_op,
        op = 'd' AND has_image AND lag(op) OVER so_far = 'c' AND image <> lag(image) OVER so_far AS contradicts_insert,
        -- The write before the insert, which an earlier delete of this kind may follow.
        CASE WHEN lag(op, 2) OVER so_far = 'd' THEN lag(image, 3) OVER so_far ELSE lag(image, 2) OVER so_far END AS displaced
    FROM imaged
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal)
),
judged AS (
    SELECT *, coalesce(contradicts_insert AND image = displaced, false) AS means_displaced FROM neighbours
),
followed AS (
    SELECT *,
        max(CASE WHEN op = 'c' AND previous_op <> 'd' THEN ordinal END) OVER so_far AS last_doubled,
        max(CASE WHEN op = 'd' AND NOT means_displaced THEN ordinal END) OVER so_far AS last_deleted
    FROM judged
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT {{each column: #, }} op, log_position, changed_at, ordinal, is_cut, has_image
FROM followed
WHERE NOT (means_displaced AND coalesce(last_doubled, '') > coalesce(last_deleted, ''))
