-- The log, and the function that every table's triggers call with the table's name and then its key columns.
-- It runs as its owner, so that writers need no rights on the log. Naming no column, it outlives ALTER TABLE.
CREATE TABLE IF NOT EXISTS {{log}} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_name text NOT NULL,
    operation text NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    data jsonb
);
-- The file that the row went to. If that is no longer one of the table's, the row left without a delete.
ALTER TABLE {{log}} ADD COLUMN IF NOT EXISTS file oid;

CREATE OR REPLACE FUNCTION {{log}}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 3 SET bytea_output = 'hex' SET plan_cache_mode = force_generic_plan
AS $silt$
DECLARE
    at_commit boolean := starts_with(TG_NAME, 'silt_commit_');
    row_file oid := CASE WHEN TG_LEVEL = 'ROW' THEN pg_relation_filenode(TG_RELID) END;
    -- The SQL that gives the row `image` as JSON.
    as_json text := 'to_jsonb(image.*)';
    ancestor regclass;
    old_row jsonb;
    new_row jsonb;
    action text := lower(TG_OP);
    -- The deepest trigger level at which this transaction has changed the table.
    deepest text := 'silt.depth_' || TG_RELID;
    depth int := COALESCE(NULLIF(current_setting(deepest, true), '')::int, 1);
    has_key boolean;
    overtaken boolean := false;
    must_look boolean := false;
    look_up text;
    heir jsonb;
    is_older boolean;
    in_doubt boolean := false;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO {{log}} (table_name, operation) VALUES (TG_ARGV[0], action);
        RETURN NULL;
    END IF;
    -- A table that inherits is logged with only the columns of the table that is named.
    IF TG_ARGV[0] <> TG_TABLE_SCHEMA || '.' || TG_TABLE_NAME AND pg_partition_root(TG_RELID) IS NULL THEN
        ancestor := to_regclass(format('%I.%I', split_part(TG_ARGV[0], '.', 1), substring(TG_ARGV[0] FROM '\.(.*)')));
    END IF;
    -- to_jsonb respells json and the types of extensions, and a jsonb string or null would pass for SQL's.
    -- These are logged as the text that a copy of the table has. Whatever has an oid from 16384 is not built in.
    IF ancestor IS NOT NULL OR EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = TG_RELID AND attnum > 0
            AND (atttypid IN ('json'::regtype, 'jsonb'::regtype) OR atttypid >= 16384)
            AND (SELECT typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc) OR typoutput::oid >= 16384
                 FROM pg_type WHERE pg_type.oid = atttypid)
    ) THEN
        SELECT format('(SELECT to_jsonb(spelt.*) FROM (SELECT %s) spelt)', string_agg(format(CASE
            WHEN typoutput = 'jsonb_out'::regproc THEN $$CASE WHEN jsonb_typeof(image.%1$I) IN ('string', 'null')
                THEN to_jsonb(image.%1$I::text) ELSE image.%1$I::jsonb END AS %1$I$$
            WHEN typoutput = 'json_out'::regproc
                THEN $$regexp_replace(image.%1$I::text, E'("(?:[^"\\\\]|\\\\.)*")|\\s+', E'\\1', 'g') AS %1$I$$
            WHEN typoutput::oid >= 16384 THEN $$CASE WHEN image.%1$I IS NOT NULL THEN concat(image.%1$I) END AS %1$I$$
            ELSE 'image.%1$I' END, attname), ', ')) INTO as_json
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = TG_RELID AND attnum > 0
            AND (ancestor IS NULL OR attname IN (SELECT attname FROM pg_attribute WHERE attrelid = ancestor));
        IF TG_OP <> 'INSERT' THEN
            EXECUTE format('SELECT %s FROM (SELECT ($1).*) image', as_json) INTO old_row USING OLD;
        END IF;
        IF TG_OP <> 'DELETE' THEN
            EXECUTE format('SELECT %s FROM (SELECT ($1).*) image', as_json) INTO new_row USING NEW;
        END IF;
    ELSE
        old_row := CASE WHEN TG_OP <> 'INSERT' THEN to_jsonb(OLD) END;
        new_row := CASE WHEN TG_OP <> 'DELETE' THEN to_jsonb(NEW) END;
    END IF;
    has_key := TG_NARGS > 1 AND COALESCE(new_row, old_row) ?& TG_ARGV[1:];
    FOR part IN 1 .. TG_NARGS - 1 LOOP
        IF action = 'update' AND old_row -> TG_ARGV[part] IS DISTINCT FROM new_row -> TG_ARGV[part] THEN
            action := 'insert';
        END IF;
    END LOOP;
    IF at_commit THEN
        IF action = 'update' OR NOT has_key THEN
            RETURN NULL;
        END IF;
        overtaken := true;
        action := 'update';
    ELSE
        IF TG_OP = 'UPDATE' AND action = 'insert' THEN
            INSERT INTO {{log}} (table_name, operation, data, file) VALUES (TG_ARGV[0], 'delete', old_row, row_file);
        END IF;
        -- What another trigger has done to the table since is logged already, and an older row must not undo it.
        IF pg_trigger_depth() > depth THEN
            PERFORM set_config(deepest, pg_trigger_depth()::text, true);
        END IF;
        overtaken := pg_trigger_depth() < depth AND has_key;
        -- Under a deferrable key too, another row may have taken the old key already.
        IF action <> 'update' AND old_row IS NOT NULL AND has_key THEN
            must_look := overtaken OR EXISTS (SELECT FROM pg_index WHERE indrelid = TG_RELID AND NOT indimmediate);
        END IF;
    END IF;
    IF overtaken OR must_look THEN
        look_up := format('SELECT %s, age(image.xmin) > 0 FROM ONLY %s image WHERE true', as_json, TG_RELID::regclass);
        FOR part IN 1 .. TG_NARGS - 1 LOOP
            -- An extension's type has its `=` beside the operator class of its index.
            SELECT format('%s AND image.%2$I OPERATOR(%3$s.=) ($1).%2$I', look_up, TG_ARGV[part],
                COALESCE(min(opcnamespace::regnamespace::text), 'pg_catalog')) INTO look_up
            FROM pg_index, unnest(indkey::int2[], indclass::oid[]) AS indexed (number, class), pg_attribute, pg_opclass
            WHERE indrelid = TG_RELID AND indisunique AND attrelid = TG_RELID AND attnum = number
                AND attname = TG_ARGV[part] AND pg_opclass.oid = class;
            -- A null matches no row, which would pass for one that is gone.
            overtaken := overtaken AND new_row -> TG_ARGV[part] IS DISTINCT FROM 'null';
        END LOOP;
        look_up := look_up || ' ORDER BY age(image.xmin) LIMIT 1';
        BEGIN
            IF row_security_active(TG_RELID) THEN
                RAISE insufficient_privilege;
            END IF;
            IF overtaken AND new_row IS NOT NULL THEN
                EXECUTE look_up INTO new_row, is_older USING NEW;
                -- A row that this transaction did not write is logged by the one that did.
                new_row := CASE WHEN NOT is_older THEN new_row END;
            END IF;
            IF must_look THEN
                EXECUTE look_up INTO heir, is_older USING OLD;
                -- Another transaction may be changing an older row, and have logged that already.
                in_doubt := is_older;
            END IF;
        EXCEPTION WHEN undefined_function OR insufficient_privilege THEN
            -- The application's write matters more than a row that cannot be looked up.
            in_doubt := true;
        END;
    END IF;
    IF new_row IS NOT NULL OR TG_OP = 'DELETE' THEN
        INSERT INTO {{log}} (table_name, operation, data, file)
        VALUES (TG_ARGV[0], action, COALESCE(new_row, old_row), row_file);
    END IF;
    IF heir IS NOT NULL THEN
        INSERT INTO {{log}} (table_name, operation, data, file) VALUES (TG_ARGV[0], 'insert', heir, row_file);
    END IF;
    IF in_doubt THEN
        INSERT INTO {{log}} (table_name, operation) VALUES (TG_ARGV[0], 'unlogged');
    END IF;
    RETURN NULL;
END
$silt$;

REVOKE ALL ON FUNCTION {{log}}() FROM PUBLIC;
