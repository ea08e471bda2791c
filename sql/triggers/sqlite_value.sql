-- One value as JSON. SQLite's own JSON refuses a blob, and may round a real to fifteen digits.
CASE typeof({{value}}) WHEN 'blob' THEN '"\\x' || lower(hex({{value}})) || '"' WHEN 'real' THEN CASE
            WHEN abs({{value}}) = 9e999 THEN '"' || substr('-Infinity', 1 + ({{value}} > 0)) || '"'
            WHEN CAST(CAST({{value}} AS TEXT) AS REAL) = {{value}} THEN CAST({{value}} AS TEXT)
            ELSE printf('%!.17g', {{value}}) END ELSE json_quote({{value}}) END
