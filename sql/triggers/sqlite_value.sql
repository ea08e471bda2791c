-- One value as JSON, a real in the fewest digits that hold it. SQLite's own JSON refuses a blob, and may round a real to fifteen digits.
CASE typeof({{value}}) WHEN 'blob' THEN '"\\x' || lower(hex({{value}})) || '"' WHEN 'real' THEN CASE
            WHEN abs({{value}}) = 9e999 THEN '"' || substr('-Infinity', 1 + ({{value}} > 0)) || '"'
            WHEN CAST(printf('%!.15g', {{value}}) AS REAL) = {{value}} THEN printf('%!.15g', {{value}})
            WHEN CAST(printf('%!.16g', {{value}}) AS REAL) = {{value}} THEN printf('%!.16g', {{value}})
            ELSE printf('%!.17g', {{value}}) END ELSE json_quote({{value}}) END
