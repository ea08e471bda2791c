-- Step 3: a value that was not sent is the last one that was, in the row's own life or, across a key
-- change, in the life of the row that it was before.
WITH RECURSIVE neighbours AS (
    SELECT *, coalesce(lag(op) OVER (PARTITION BY {{each key: #, }} true ORDER BY ordinal), 'd') <> 'd' AS was_live
    FROM {{previous}}
),
lives AS (
    SELECT *, max(CASE WHEN op = 'c' OR (op <> 'd' AND NOT was_live) THEN ordinal END)
        OVER (PARTITION BY {{each key: #, }} true ORDER BY ordinal ROWS UNBOUNDED PRECEDING) AS life
    FROM neighbours
),
-- The two halves of a key change share a position, but for its last character.
halves AS (
    SELECT op, life, lag(CASE WHEN op = 'd' AND was_live THEN life END)
        OVER (PARTITION BY {{each shard: #, }} left(log_position, -1) ORDER BY ordinal) AS parent
    FROM lives
    WHERE (op = 'd' AND NOT is_cut) OR (op = 'c' AND ({{each partial: # IS NULL OR }} false))
),
links AS (SELECT life, parent FROM halves WHERE op = 'c' AND parent IS NOT NULL),
ancestors AS (
    SELECT life, parent AS ancestor FROM links WHERE parent NOT IN (SELECT life FROM links)
    UNION ALL
    SELECT links.life, ancestors.ancestor FROM ancestors JOIN links ON links.parent = ancestors.life
),
writes AS (
    SELECT lives.*, {{stand_in}}(CAST(NULL AS INT)) AS for_null, coalesce(ancestors.ancestor, lives.life) AS lineage
    FROM ancestors RIGHT JOIN lives ON ancestors.life = lives.life
    WHERE op <> 'd'
)
SELECT {{each whole: #, }}
    {{each partial: coalesce(last_value(#) IGNORE NULLS OVER so_far, for_null) AS #, }}
    op, log_position, changed_at, ordinal
FROM writes
WINDOW so_far AS (PARTITION BY lineage ORDER BY ordinal ROWS UNBOUNDED PRECEDING)
UNION ALL BY NAME
SELECT {{each key: #, }} op, log_position, changed_at, ordinal FROM {{previous}} WHERE op = 'd'
