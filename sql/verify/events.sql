-- Step 1 of the definition that `silt verify` checks the tables against: each event once.
--
-- `received` is the raw table with its source columns renamed c0, c1, ... A `{{each LIST: ...}}`
-- is repeated for every column in a list, with `#` as the column.
WITH deliveries AS (
    SELECT *, row_number() OVER (
        -- A PostgreSQL change is known by its address in the log; any other, by its position and content.
        PARTITION BY {{each key: #, }} _op, _lsn,
            {{each column: CASE WHEN _lsn IS NULL THEN # END, }}
            {{each partial: _lsn IS NULL AND #_unsent, }}
            CASE WHEN _lsn IS NULL THEN _position END
        ORDER BY _position, _arrival
    ) AS delivery
    FROM received
    WHERE _op <> 't'
)
SELECT {{each column: #, }} {{each partial: #_unsent, }}
    _op AS op, _position AS log_position, _changed_at AS changed_at,
    -- Sorts by position, and then in the order of ingest.
    _position || ' ' || lpad(CAST(_arrival AS VARCHAR), 19, '0') AS ordinal,
    false AS is_cut
FROM deliveries
WHERE delivery = 1
