-- Under a deferred key, a row may take a key before another transaction deletes the row that had it.
-- So it is logged again once the key has been checked, which waits for that transaction.
CREATE CONSTRAINT TRIGGER {{on_commit}} AFTER INSERT OR UPDATE ON {{table}} DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION {{log}}({{name}}{{each key_names:, #}});
ALTER TABLE {{table}} ENABLE ALWAYS TRIGGER {{on_commit}};
