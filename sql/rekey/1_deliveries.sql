-- `silt rebuild` runs these steps to bring raw's events under a new key. Step 1: which events are redeliveries.
--
-- `received` is raw with only the `old` and the `new` key's columns, and a digest of its `content`. For each part of
-- the new key, `#_sent` says whether the event wrote it.
SELECT *, row_number() OVER (
        PARTITION BY {{each old: #, }} {{each new: #, }} _op, coalesce(_lsn, digest_of(content, _position))
        ORDER BY _position, _arrival
    ) > 1 AS is_repeat
FROM received
