-- ALWAYS makes a trigger fire under session_replication_role = replica too.
DROP TRIGGER IF EXISTS {{on_commit}} ON {{table}};
DROP TRIGGER IF EXISTS {{on_change}} ON {{table}};
CREATE TRIGGER {{on_change}} AFTER INSERT OR UPDATE OR DELETE ON {{table}}
FOR EACH ROW EXECUTE FUNCTION {{log}}({{name}}{{each key_names:, #}});
ALTER TABLE {{table}} ENABLE ALWAYS TRIGGER {{on_change}};
