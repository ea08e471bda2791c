-- The log, and the function that every table's triggers call with the table's name and then its key columns.
-- It runs as its owner, so that writers need no rights on the log. Naming no column, it outlives ALTER TABLE.
CREATE TABLE IF NOT EXISTS {{log}} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_name text NOT NULL,
    operation text NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    data jsonb
);

CREATE OR REPLACE FUNCTION {{log}}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 3 SET bytea_output = 'hex'
AS $silt$
DECLARE
    old_row jsonb := CASE WHEN TG_OP IN ('UPDATE', 'DELETE') THEN to_jsonb(OLD) END;
    new_row jsonb := CASE WHEN TG_OP IN ('UPDATE', 'INSERT') THEN to_jsonb(NEW) END;
    action text := lower(TG_OP);
    same_key text := 'true';
    heir jsonb;
BEGIN
    FOR part IN 1 .. TG_NARGS - 1 LOOP
        IF action = 'update' AND old_row -> TG_ARGV[part] IS DISTINCT FROM new_row -> TG_ARGV[part] THEN
            INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], 'delete', old_row);
            action := 'insert';
        END IF;
    END LOOP;
    INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], action, COALESCE(new_row, old_row));
    -- Under a deferrable key, another row may have taken the old key already, and the delete must not undo that.
    IF action <> 'update' AND TG_NARGS > 1 AND old_row ?& TG_ARGV[1:] THEN
        IF EXISTS (SELECT FROM pg_index WHERE indrelid = TG_RELID AND NOT indimmediate) THEN
            FOR part IN 1 .. TG_NARGS - 1 LOOP
                same_key := format('%s AND heir.%2$I = ($1).%2$I', same_key, TG_ARGV[part]);
            END LOOP;
            EXECUTE format('SELECT to_jsonb(heir.*) FROM %s heir WHERE %s', TG_RELID::regclass, same_key)
            INTO heir USING OLD;
            INSERT INTO {{log}} (table_name, operation, data) SELECT TG_ARGV[0], 'insert', heir WHERE heir IS NOT NULL;
        END IF;
    END IF;
    RETURN NULL;
END
$silt$;

REVOKE ALL ON FUNCTION {{log}}() FROM PUBLIC;
