BEGIN;
DROP TRIGGER IF EXISTS {{on_insert}};
DROP TRIGGER IF EXISTS {{on_update}};
DROP TRIGGER IF EXISTS {{on_delete}};

CREATE TRIGGER {{on_insert}} AFTER INSERT ON {{table}} BEGIN
    INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}}, 'insert', {{new_row}});
END;

CREATE TRIGGER {{on_delete}} AFTER DELETE ON {{table}} BEGIN
    INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}}, 'delete', {{old_row}});
END;

CREATE TRIGGER {{on_update}} AFTER UPDATE ON {{table}} BEGIN
    INSERT INTO {{log}} (table_name, operation, data) SELECT {{name}}, 'delete', {{old_row}}
    WHERE 0{{each key: OR OLD.# IS NOT NEW.# COLLATE BINARY}};
    INSERT INTO {{log}} (table_name, operation, data) VALUES ({{name}},
        CASE WHEN 0{{each key: OR OLD.# IS NOT NEW.# COLLATE BINARY}} THEN 'insert' ELSE 'update' END, {{new_row}});
END;
COMMIT;
