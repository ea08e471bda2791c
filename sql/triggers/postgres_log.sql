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
BEGIN
    FOR part IN 1 .. TG_NARGS - 1 LOOP
        IF action = 'update' AND old_row -> TG_ARGV[part] IS DISTINCT FROM new_row -> TG_ARGV[part] THEN
            INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], 'delete', old_row);
            action := 'insert';
        END IF;
    END LOOP;
    INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], action, COALESCE(new_row, old_row));
    RETURN NULL;
END
$silt$;

REVOKE ALL ON FUNCTION {{log}}() FROM PUBLIC;
