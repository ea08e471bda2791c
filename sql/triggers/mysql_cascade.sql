DELIMITER //
-- A cascade fires no trigger on the table that it changes, so its cause asks for a fresh copy of that table.
CREATE TRIGGER {{trigger}} AFTER {{event}} ON {{parent}} FOR EACH ROW
BEGIN
    IF @@foreign_key_checks{{each column: AND NOT (CAST(OLD.# AS BINARY) <=> CAST(NEW.# AS BINARY))}} THEN
        INSERT INTO {{log}} (table_name, operation) VALUES ({{name}}, 'unlogged');
    END IF;
END//
DELIMITER ;
