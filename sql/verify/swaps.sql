-- Step 1b: where rows swap keys, the row that takes a key can be logged before the row that gives it up. A delete
-- is passed over if it follows an insert on a live row, and its old image is that earlier row. If the image
-- does not also rule the new row out, the two must have been live together: in one transaction, with no cut between.
WITH imaged AS (
    SELECT *, digest_of({{each column: #, }} true) AS image FROM {{previous}}
),
neighbours AS (
    SELECT *,
        lag(op) OVER so_far AS previous_op,
        has_image AND image <> lag(image) OVER so_far AS contradicts_insert,
        split_part(log_position, '.', 1) = split_part(lag(log_position) OVER so_far, '.', 1) AS shares_transaction,
        -- The write before the insert, which an earlier delete of this kind may follow.
        CASE WHEN lag(op, 2) OVER so_far = 'd' THEN lag(image, 3) OVER so_far ELSE lag(image, 2) OVER so_far END AS displaced,
        CASE WHEN lag(op, 2) OVER so_far = 'd' THEN lag(log_position, 3) OVER so_far
            ELSE lag(log_position, 2) OVER so_far END AS displaced_at
    FROM imaged
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal)
),
cuts AS (
    SELECT {{each shard: # AS cut_shard, }} _clears_below AS cut,
        lead(_clears_below) OVER (PARTITION BY {{each shard: #, }} true ORDER BY _clears_below) AS next_cut
    FROM received
    WHERE _clears_below IS NOT NULL AND CASE WHEN _clears_below LIKE '%0'
        THEN {{applies_snapshot_ends}} OR _clears_below LIKE '%r0' ELSE {{applies_truncates}} END
),
judged AS (
    SELECT neighbours.*, coalesce(op = 'd' AND previous_op = 'c' AND image = displaced
        AND (contradicts_insert OR (shares_transaction AND displaced_at >= coalesce(cut, ''))), false) AS means_displaced
    FROM cuts RIGHT JOIN neighbours ON cut < log_position AND log_position <= coalesce(next_cut, '~')
        {{each shard: AND cut_shard = # }}
),
followed AS (
    SELECT *,
        max(CASE WHEN op = 'c' AND previous_op <> 'd' THEN ordinal END) OVER so_far AS last_doubled,
        max(CASE WHEN op = 'd' AND NOT means_displaced THEN ordinal END) OVER so_far AS last_deleted
    FROM judged
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT {{each column: #, }} {{each source: #, }} op, log_position, changed_at, ordinal, is_cut, has_image
FROM followed
WHERE NOT (means_displaced AND coalesce(last_doubled, '') > coalesce(last_deleted, ''))
