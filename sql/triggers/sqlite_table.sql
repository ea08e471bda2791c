DROP TRIGGER IF EXISTS {{on_insert}};
DROP TRIGGER IF EXISTS {{on_update}};
DROP TRIGGER IF EXISTS {{on_delete}};

-- A newer trigger fires first, and may change the row again. So the row is logged as it now is, and not as NEW has it.
CREATE TRIGGER {{on_insert}} AFTER INSERT ON {{table}} BEGIN
    INSERT INTO {{log}} (table_name, operation, data) SELECT {{name}}, 'insert', {{stored_row}}
    FROM {{table}} AS stored WHERE 1{{each address: AND stored.# IS NEW.#}};
END;

CREATE TRIGGER {{on_delete}} AFTER DELETE ON {{table}} BEGIN
    INSERT INTO {{log}} (table_name, operation, data) SELECT {{name}}, 'delete', {{old_row}}
    WHERE NOT EXISTS (SELECT 1 FROM {{table}} AS stored
        WHERE 1{{each identity: AND stored.# IS OLD.#}}{{each key: AND stored.# IS OLD.# COLLATE BINARY}});
END;

CREATE TRIGGER {{on_update}} AFTER UPDATE ON {{table}} BEGIN
    INSERT INTO {{log}} (table_name, operation, data) SELECT {{name}}, 'delete', {{old_row}}
    WHERE (0{{each key: OR OLD.# IS NOT NEW.# COLLATE BINARY}}) AND NOT EXISTS (SELECT 1 FROM {{table}} AS stored
        WHERE 1{{each identity: AND stored.# IS OLD.#}}{{each key: AND stored.# IS OLD.# COLLATE BINARY}});
    INSERT INTO {{log}} (table_name, operation, data) SELECT {{name}},
        CASE WHEN 0{{each key: OR OLD.# IS NOT NEW.# COLLATE BINARY}} THEN 'insert' ELSE 'update' END, {{stored_row}}
    FROM {{table}} AS stored WHERE 1{{each address: AND stored.# IS NEW.#}};
END;
