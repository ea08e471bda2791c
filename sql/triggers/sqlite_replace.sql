-- REPLACE fires no trigger for the rows that it removes, and a trigger cannot tell it from IGNORE.
-- So a row with another key that is in the way only asks for a fresh copy of the table.
CREATE TRIGGER {{trigger}} BEFORE {{event}} ON {{table}}
WHEN 0{{each rivals:
    OR #}} BEGIN
    INSERT INTO {{log}} (table_name, operation) VALUES ({{name}}, 'unlogged');
END;
