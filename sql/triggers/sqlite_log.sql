-- Without AUTOINCREMENT, an id would be given out again once its row was deleted.
CREATE TABLE IF NOT EXISTS {{log}} (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    table_name TEXT NOT NULL,
    operation TEXT NOT NULL,
    changed_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    data TEXT
);
