-- as_of('table', $1): the table as it was at a source time.
SELECT {{each column: #, }} _position, _valid_from AS _changed_at
FROM versions
WHERE _valid_from <= $1 AND (_valid_to IS NULL OR _valid_to > $1)
