-- The keys whose rows differ between `expected` and `stored`, and how many such keys there are.
WITH tallied AS (
    SELECT {{each compared: #, }} sum(side) AS surplus
    FROM (
        SELECT {{each compared: #, }} -1 AS side FROM expected
        UNION ALL
        SELECT {{each compared: #, }} 1 AS side FROM stored
    )
    GROUP BY {{each compared: #, }} true
),
keys AS (
    SELECT concat_ws(', ', {{each key: CAST(# AS VARCHAR), }} NULL) AS key_text, min(surplus) < 0 AS lacks, max(surplus) > 0 AS exceeds
    FROM tallied
    WHERE surplus <> 0
    GROUP BY {{each key: #, }} true
)
SELECT CASE WHEN lacks AND exceeds THEN 'differ' WHEN lacks THEN 'missing' ELSE 'extra' END AS kind,
    count(*) AS keys, min(key_text) AS example
FROM keys
GROUP BY 1
ORDER BY 1
