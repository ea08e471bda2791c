-- The rows that are in both `expected` and `stored` with other values, which `silt verify` runs only once it has
-- found that there are some. A `printed` column is JSON text already, and a `plain` one is not.
WITH tallied AS (
    SELECT {{each row: #, }} {{each printed: #, }} {{each plain: #_text, }} sum(side) AS surplus
    FROM (
        SELECT {{each row: #, }} {{each printed: #, }} {{each plain: json_of(#) AS #_text, }} -1 AS side FROM expected
        UNION ALL
        SELECT {{each row: #, }} {{each printed: #, }} {{each plain: json_of(#) AS #_text, }} 1 AS side FROM stored
    )
    GROUP BY {{each row: #, }} {{each printed: #, }} {{each plain: #_text, }} true
)
SELECT concat_ws(', ', {{each key: CAST(# AS VARCHAR), }} NULL) AS key_text
    {{each printed:, max(CASE WHEN surplus < 0 THEN # END), max(CASE WHEN surplus > 0 THEN # END) }}
    {{each plain:, max(CASE WHEN surplus < 0 THEN #_text END), max(CASE WHEN surplus > 0 THEN #_text END) }}
FROM tallied
WHERE surplus <> 0
GROUP BY {{each row: #, }} true
HAVING min(surplus) < 0 AND max(surplus) > 0
ORDER BY {{each row: #, }} key_text
