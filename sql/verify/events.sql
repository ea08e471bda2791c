-- Step 1 of the definition that `silt verify` checks the tables against: each event once.
--
-- `received` is the raw table with its source columns renamed c0, c1, ... A `{{each LIST: ...}}`
-- is repeated for every column in a list, with `#` as the column. `bucket_of` is a short hash: a window
-- over a few large partitions is several times quicker than one with a partition for each key.
WITH deliveries AS (
    -- A PostgreSQL change is known by its address in the log; any other, by its position and content.
    SELECT *,
        {{each key: (# IS NOT DISTINCT FROM lag(#) OVER alike) AND }}
        (_op IS NOT DISTINCT FROM lag(_op) OVER alike) AND (_lsn IS NOT DISTINCT FROM lag(_lsn) OVER alike)
        AND (_lsn IS NOT NULL OR (
            {{each column: (# IS NOT DISTINCT FROM lag(#) OVER alike) AND }}
            {{each partial: (#_unsent IS NOT DISTINCT FROM lag(#_unsent) OVER alike) AND }}
            (_position IS NOT DISTINCT FROM lag(_position) OVER alike)
        )) AS is_repeat
    FROM (SELECT *, bucket_of({{each key: #, }} true) AS bucket FROM received WHERE _op <> 't')
    WINDOW alike AS (
        PARTITION BY bucket
        ORDER BY {{each key: #, }} _op, _lsn, _position,
            {{each column: CASE WHEN _lsn IS NULL THEN # END, }}
            {{each partial: _lsn IS NULL AND #_unsent, }}
            _arrival
        ROWS UNBOUNDED PRECEDING
    )
)
SELECT {{each column: #, }} {{each partial: #_unsent, }}
    _op AS op, _position AS log_position, _changed_at AS changed_at,
    -- Sorts by position, and then in the order of ingest.
    _position || ' ' || lpad(CAST(_arrival AS VARCHAR), 19, '0') AS ordinal,
    false AS is_cut
FROM deliveries
WHERE NOT is_repeat
