-- Step 2: a truncate, or the end of a complete snapshot, deletes each row that it finds in its source table.
-- A resync, whose position ends in `r0`, is always complete.
WITH sent AS (
    SELECT {{each source: tables.#, }} _clears_below, _changed_at, _lsn, _arrival, _clears_below LIKE '%0' AS ends_snapshot
    FROM received
    -- One that names no source table is of them all.
    {{each source: JOIN (SELECT DISTINCT # FROM received) AS tables ON received.# = '' OR received.# = tables.# }}
    WHERE _clears_below IS NOT NULL
),
deliveries AS (
    SELECT {{each source: #, }} _clears_below AS log_position, _changed_at AS changed_at, ends_snapshot,
        CASE WHEN ends_snapshot THEN _clears_below || ' ~' ELSE ordinal_of(_clears_below, _arrival) END AS ordinal,
        row_number() OVER (
            PARTITION BY {{each source: #, }} CASE WHEN ends_snapshot OR _lsn IS NULL THEN _clears_below ELSE CAST(_lsn AS VARCHAR) END
            ORDER BY _clears_below, _arrival
        ) AS delivery
    FROM sent
    WHERE CASE WHEN ends_snapshot THEN {{applies_snapshot_ends}} OR _clears_below LIKE '%r0' ELSE {{applies_truncates}} END
),
cuts AS (
    -- The end of a snapshot spares the snapshot's own rows, so it reaches only the events before them.
    SELECT *, CASE WHEN ends_snapshot THEN log_position ELSE ordinal END AS reach FROM deliveries WHERE delivery = 1
),
timeline AS (
    SELECT {{each key: #, }} {{each source: #, }} op, ordinal AS reach, CAST(NULL AS VARCHAR) AS cut,
        lead(ordinal) OVER (PARTITION BY {{each key: #, }} true ORDER BY ordinal) AS next_event
    FROM {{previous}}
    UNION ALL BY NAME
    SELECT {{each source: #, }} reach, ordinal AS cut FROM cuts
),
reached AS (
    SELECT *, min(cut) OVER ({{each source: PARTITION BY # }} ORDER BY reach DESC ROWS UNBOUNDED PRECEDING) AS next_cut
    FROM timeline
)
SELECT * FROM {{previous}}
UNION ALL BY NAME
SELECT {{each key: reached.#, }} {{each source: reached.#, }}
    'd' AS op, cuts.log_position, cuts.changed_at, cuts.ordinal, true AS is_cut
FROM cuts JOIN reached ON cuts.ordinal = reached.next_cut {{each source: AND cuts.# = reached.# }}
WHERE reached.op <> 'd' AND (reached.next_event IS NULL OR reached.next_event > cuts.ordinal)
