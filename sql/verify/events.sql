-- Step 1 of the definition that `silt verify` checks the tables against: each event once.
--
-- `received` is the raw table with its values as 64-bit digests, but for the key. A `partial` column, which may go
-- unsent, has a digest of its own that is null where it did. A `{{each LIST: ...}}` is repeated for every column
-- in a list, with `#` as the column.
-- The list `source` has `source_table` if the table has several, and `shard` has it if it is in the key too.
-- `bucket_of` is a short hash: a window over a few large partitions is several times quicker than one with a
-- partition for each key.
-- `may_repeat` is true of every event whose `place` another has too, and of a few more. The rest need no sort.
WITH identified AS (
    -- A PostgreSQL change is known by its address in the log; any other, by its position and content.
    SELECT *, bucket_of({{each key: #, }} true) AS bucket,
        CASE WHEN _lsn IS NULL THEN digest_of({{each column: #, }} _op, _position)
            ELSE digest_of({{each key: #, }} {{each source: #, }} _op, _lsn) END AS identity
    FROM received
    WHERE _op <> 't' AND {{may_repeat}}
),
deliveries AS (
    SELECT *,
        {{each key: (# IS NOT DISTINCT FROM lag(#) OVER alike) AND }}
        (identity IS NOT DISTINCT FROM lag(identity) OVER alike) AS is_repeat
    FROM identified
    WINDOW alike AS (PARTITION BY bucket ORDER BY identity, _position, _arrival ROWS UNBOUNDED PRECEDING)
),
firsts AS (
    SELECT * EXCEPT (bucket, identity, is_repeat) FROM deliveries WHERE NOT is_repeat
    UNION ALL
    SELECT * FROM received WHERE _op <> 't' AND NOT {{may_repeat}}
)
SELECT {{each column: #, }} {{each source: #, }}
    _op AS op, _position AS log_position, _changed_at AS changed_at,
    -- Sorts by position, and then in the order of ingest.
    ordinal_of(_position, _arrival) AS ordinal,
    false AS is_cut, has_image
FROM firsts
