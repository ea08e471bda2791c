-- What the events say of the two keys. Each column names a record that shows it, or is null.
SELECT
    -- Two rows had the old key at once.
    min(record) FILTER (WHERE differs AND NOT is_added AND (
        (_op = 'c' AND previous_op <> 'r') OR (_op = 'r' AND previous_position = _position)
        -- This update is of the row that has its new key, which is not the one that had its old key.
        OR (was_unique AND _op = 'u' AND op_before <> 'd' AND (old_key_after IS DISTINCT FROM old_key_before))
    )) AS shared,
    -- Two rows may have had it, unless a snapshot overlaps the log or events were lost.
    min(record) FILTER (WHERE differs AND _op <> 'u' AND NOT has_only_old_key) AS reused,
    -- The log does not start with every row, so any update may be the first news of a row.
    min(record) FILTER (WHERE _op = 'u' AND NOT was_live) AS not_inserted,
    min(record) FILTER (WHERE has_only_old_key) AS only_old_key,
    -- The old key and the new one disagree on which row this event is of.
    min(record) FILTER (WHERE (differs AND _op IN ('u', 'd')) OR (was_live AND _op = 'u' AND NOT ({{each new: #_sent AND }} true)))
        AS disputed,
    -- It is the first event of its new key, and not of its old one.
    min(record) FILTER (WHERE _op IN ('u', 'd') AND previous_op IS NOT NULL AND op_before IS NULL) AS stranger,
    min(record) FILTER (WHERE op <> 'd' AND has_no_key) AS null_key,
    min(record) FILTER (WHERE op = 'r' AND op_before = 'r' AND position_before = log_position) AS twice_in_snapshot
FROM {{previous}}
