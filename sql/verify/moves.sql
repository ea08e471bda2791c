-- Step 1a: a row may be copied to its new partition before it is deleted from the old one. A delete is passed over
-- if its key was last written in another partition.
WITH held AS (
    SELECT *, last_value(CASE WHEN op <> 'd' THEN source_table END) IGNORE NULLS OVER so_far AS holder
    FROM {{previous}}
    WINDOW so_far AS (PARTITION BY {{each key: #, }} true ORDER BY ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT {{each column: #, }} source_table, op, log_position, changed_at, ordinal, is_cut, has_image
FROM held
WHERE op <> 'd' OR coalesce(holder, '') = '' OR holder = source_table
