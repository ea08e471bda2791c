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
    -- The deepest trigger level at which this transaction has changed the table.
    deepest text := 'silt.depth_' || TG_RELID;
    depth int := COALESCE(NULLIF(current_setting(deepest, true), '')::int, 1);
    has_key boolean := TG_NARGS > 1 AND COALESCE(new_row, old_row) ?& TG_ARGV[1:];
    overtaken boolean := false;
    must_look boolean := false;
    look_up text;
    heir jsonb;
BEGIN
    FOR part IN 1 .. TG_NARGS - 1 LOOP
        IF action = 'update' AND old_row -> TG_ARGV[part] IS DISTINCT FROM new_row -> TG_ARGV[part] THEN
            INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], 'delete', old_row);
            action := 'insert';
        END IF;
    END LOOP;
    -- What another trigger has done to the table since is logged already, and an older row must not undo it.
    IF pg_trigger_depth() > depth THEN
        PERFORM set_config(deepest, pg_trigger_depth()::text, true);
    ELSIF pg_trigger_depth() < depth AND has_key THEN
        overtaken := has_table_privilege(TG_RELID, 'SELECT') AND NOT row_security_active(TG_RELID);
    END IF;
    -- Under a deferrable key too, another row may have taken the old key already.
    IF action <> 'update' AND old_row IS NOT NULL AND has_key THEN
        must_look := overtaken OR EXISTS (SELECT FROM pg_index WHERE indrelid = TG_RELID AND NOT indimmediate);
    END IF;
    IF overtaken OR must_look THEN
        look_up := format('SELECT to_jsonb(heir.*) FROM ONLY %s heir WHERE true', TG_RELID::regclass);
        FOR part IN 1 .. TG_NARGS - 1 LOOP
            -- An extension's type has its `=` beside the operator class of its index.
            SELECT format('%s AND heir.%2$I OPERATOR(%3$s.=) ($1).%2$I', look_up, TG_ARGV[part],
                COALESCE(min(opcnamespace::regnamespace::text), 'pg_catalog')) INTO look_up
            FROM pg_index, unnest(indkey::int2[], indclass::oid[]) AS indexed (number, class), pg_attribute, pg_opclass
            WHERE indrelid = TG_RELID AND indisunique AND attrelid = TG_RELID AND attnum = number
                AND attname = TG_ARGV[part] AND pg_opclass.oid = class;
            -- A null matches no row, which would pass for one that is gone.
            overtaken := overtaken AND new_row -> TG_ARGV[part] IS DISTINCT FROM 'null';
        END LOOP;
        BEGIN
            IF overtaken AND new_row IS NOT NULL THEN
                EXECUTE look_up INTO new_row USING NEW;
            END IF;
            IF must_look THEN
                EXECUTE look_up INTO heir USING OLD;
            END IF;
        EXCEPTION WHEN undefined_function OR insufficient_privilege THEN
            -- The application's write matters more than a row that cannot be looked up.
            NULL;
        END;
    END IF;
    IF new_row IS NOT NULL OR TG_OP IN ('DELETE', 'TRUNCATE') THEN
        INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], action, COALESCE(new_row, old_row));
    END IF;
    IF heir IS NOT NULL THEN
        INSERT INTO {{log}} (table_name, operation, data) VALUES (TG_ARGV[0], 'insert', heir);
    END IF;
    RETURN NULL;
END
$silt$;

REVOKE ALL ON FUNCTION {{log}}() FROM PUBLIC;
