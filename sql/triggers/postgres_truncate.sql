DROP TRIGGER IF EXISTS {{on_truncate}} ON {{table}};
CREATE TRIGGER {{on_truncate}} AFTER TRUNCATE ON {{table}}
FOR EACH STATEMENT EXECUTE FUNCTION {{log}}({{name}});
ALTER TABLE {{table}} ENABLE ALWAYS TRIGGER {{on_truncate}};
