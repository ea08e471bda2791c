-- The lock keeps any change from slipping between a trigger's DROP and its CREATE.
LOCK TABLES {{table}} WRITE{{each holders:, # WRITE}};
DROP TRIGGER IF EXISTS {{on_insert}};
DROP TRIGGER IF EXISTS {{on_update}};
DROP TRIGGER IF EXISTS {{on_delete}};

CREATE TRIGGER {{on_insert}} AFTER INSERT ON {{table}} FOR EACH ROW
INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}}, 'insert', {{new_row}});

CREATE TRIGGER {{on_delete}} AFTER DELETE ON {{table}} FOR EACH ROW
INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}}, 'delete', {{old_row}});

DELIMITER //
-- Keys are compared as bytes, since a collation may call two spellings equal.
CREATE TRIGGER {{on_update}} AFTER UPDATE ON {{table}} FOR EACH ROW
BEGIN
    DECLARE moved BOOLEAN DEFAULT FALSE{{each key: OR NOT (CAST(OLD.# AS BINARY) <=> CAST(NEW.# AS BINARY))}};
    IF moved THEN
        INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}}, 'delete', {{old_row}});
    END IF;
    INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}}, IF(moved, 'insert', 'update'), {{new_row}});
END//
DELIMITER ;
UNLOCK TABLES;
