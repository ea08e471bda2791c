BEGIN;
DROP TRIGGER IF EXISTS {{on_change}} ON {{table}};
CREATE TRIGGER {{on_change}} AFTER INSERT OR UPDATE OR DELETE ON {{table}}
FOR EACH ROW EXECUTE FUNCTION {{log}}({{name}}{{each key_names:, #}});
DROP TRIGGER IF EXISTS {{on_truncate}} ON {{table}};
CREATE TRIGGER {{on_truncate}} AFTER TRUNCATE ON {{table}}
FOR EACH STATEMENT EXECUTE FUNCTION {{log}}({{name}});
COMMIT;
