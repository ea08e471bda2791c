-- A row if `expected` and `stored` differ. Sums of digests show that with no sort, and only then is it worked out how.
SELECT 1
FROM (
    SELECT {{each compared: #, }} -1 AS side FROM expected
    UNION ALL
    SELECT {{each compared: #, }} 1 AS side FROM stored
)
HAVING sum(side * digest_of({{each compared: #, }} true)) <> 0
