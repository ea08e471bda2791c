-- changes('table', $1, $2): one row for each key whose tracked columns differ between two source times.
-- It has the later values, or for a delete the earlier ones.
WITH earlier AS (
    SELECT * FROM versions
    WHERE _valid_from <= $1 AND _valid_to > $1 AND _valid_to <= $2
),
later AS (
    SELECT * FROM versions
    WHERE _valid_from > $1 AND _valid_from <= $2 AND (_valid_to IS NULL OR _valid_to > $2)
)
SELECT
    CASE WHEN earlier._position IS NULL THEN 'c' WHEN later._position IS NULL THEN 'd' ELSE 'u' END AS _op,
    {{each column: CASE WHEN later._position IS NULL THEN earlier.# ELSE later.# END AS #, }}
    coalesce(later._valid_from, earlier._valid_to) AS _changed_at
FROM earlier FULL JOIN later ON {{each key: (earlier.# IS NOT DISTINCT FROM later.#) AND }} true
WHERE {{each tracked: (earlier.# IS DISTINCT FROM later.#) OR }} earlier._position IS NULL OR later._position IS NULL
