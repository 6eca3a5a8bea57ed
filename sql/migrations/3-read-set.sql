
-- A value's text as the stream has it, whatever the caller's settings are.
CREATE OR REPLACE FUNCTION {schema}.spell(value anyelement) RETURNS text LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO,MDY' SET IntervalStyle = 'postgres'
SET bytea_output = 'hex' SET extra_float_digits = 1 SET lc_monetary = 'C' AS $$
BEGIN
    RETURN concat(value);
END $$;

-- The SQL for that text of a column. No setting changes that of an integer, a string or a UUID.
CREATE OR REPLACE FUNCTION {schema}.spelling_of(column_name text, type_oid oid) RETURNS text LANGUAGE sql STABLE
RETURN pg_catalog.format(
    CASE WHEN type_oid OPERATOR(pg_catalog.=) ANY ('{20,21,23,25,1043,2950}'::pg_catalog.oid[]) THEN '%I::text' ELSE 'spell(%I)' END,
    column_name);

-- Apart from read_set, because a stable function may not run EXPLAIN.
CREATE OR REPLACE FUNCTION {schema}.estimate(query text) RETURNS float8
LANGUAGE plpgsql SET search_path = pg_catalog, {schema}, pg_temp AS $$
DECLARE
    line text;
BEGIN
    EXECUTE 'EXPLAIN ' || query INTO line;
    RETURN split_part(split_part(line, '..', 2), ' ', 1);
END $$;

-- The values that a limit gives a column of this type, read under the caller's settings and spelled as the stream
-- does. Null if one is missing, or was declared as a type that may compare in another way.
-- It runs under the search_path of read_set.
CREATE OR REPLACE FUNCTION {schema}.read_values(condition jsonb, inputs jsonb, type_oid oid) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_array boolean := condition->'array';
    is_integer boolean := type_oid IN (20, 21, 23);
    -- Text is either of the column's own kind, or is cast to it, or makes the statement fail.
    alike oid[] := CASE WHEN is_integer THEN '{25,1043,20,21,23}' ELSE ARRAY[25, 1043, type_oid] END;
    item jsonb;
    texts text[] := '{}';
BEGIN
    IF is_array THEN
        alike := ARRAY(SELECT typarray FROM pg_type WHERE oid = ANY (alike));
    END IF;
    FOR i IN 0 .. jsonb_array_length(condition->'values') - 1 LOOP
        item := condition->'values'->i;
        item := CASE WHEN jsonb_typeof(item) = 'string' THEN jsonb_build_array(0, item) ELSE inputs->item::integer END;
        IF i >= 1000 OR (item->1 IS NOT NULL AND (item->>0)::oid = ANY (alike || '{0,705}')) IS NOT TRUE THEN
            RETURN NULL;
        ELSIF is_array THEN
            texts := texts || ARRAY(SELECT unnest((item->>1)::text[]) LIMIT 1001);
            EXIT WHEN cardinality(texts) > 1000;
        ELSE
            texts := texts || (item->>1);
        END IF;
    END LOOP;
    IF cardinality(texts) > 1000 THEN
        RETURN NULL;
    ELSIF is_integer THEN
        texts := texts::bigint[];
    ELSIF type_oid = 2950 THEN
        texts := texts::uuid[];
    ELSIF type_oid NOT IN (25, 1043) THEN
        EXECUTE format('SELECT ARRAY(SELECT spell(v::%s) FROM unnest($1) v)', type_oid::regtype) INTO texts USING texts;
    END IF;
    RETURN array_remove(texts, NULL);
END $$;

-- The marks that a change would have to leave in order to alter a statement's result. It is stable, so that all of
-- its reads share one snapshot. The scans come from Redis: each name in them is looked up in the manifest.
--
-- A scan has a "table", and "limits" that all of its members meet. Each limit has a "column", and "values" (a number
-- stands for an input), or "null", or the "slot" in which an earlier scan's "gives" left one column of its members.
-- The first limit that has "marks" and can be followed gives the marks. A scan "serves" the tables whose marks need
-- it, and is skipped if `only_tables`, a JSON array, names none of them.
CREATE OR REPLACE FUNCTION {schema}.read_set(scans text, inputs text, only_tables text DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, {schema}, pg_temp SET lock_timeout = '20ms' SET row_security = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    most_members CONSTANT integer := 1000;
    -- Both are for all scans together. The budget is in the units of EXPLAIN.
    most_marks CONSTANT integer := 4000;
    budget float8 := 5000;
    find_column CONSTANT jsonpath := 'strict $.columns[*] ? (@.name == $column).type_oid';

    steps jsonb;
    given jsonb;
    wanted text[];
    -- A plan has at most 512. Their numbers are masked, so that no other can make this array huge.
    slots text[] := '{}';
    whole text[] := '{}';
    -- Side by side: each mark's table, its column or else null for a word, and its value or word.
    mark_tables text[] := '{}';
    mark_columns text[] := '{}';
    mark_values text[] := '{}';

    step jsonb;
    label text;
    shape jsonb;
    relation oid;
    key jsonb;
    gives jsonb;
    gives_only_key boolean;
    part jsonb;
    column_name text;
    type_oid oid;
    base_oid oid;
    texts text[];
    filters text[];
    filtered text[];
    marked_column text;
    marked_values text[];
    outputs text[];
    query text;
    cost float8;
    members text[];
    room integer;
BEGIN
    IF octet_length(scans) > 262144 OR octet_length(inputs) > 1048576 OR octet_length(only_tables) > 65536 THEN
        RETURN '{}';
    END IF;
    steps := scans;
    given := inputs;
    IF only_tables::jsonb <> 'null' THEN
        wanted := ARRAY(SELECT jsonb_array_elements_text(only_tables::jsonb));
    END IF;
    IF jsonb_array_length(steps) > 32 THEN
        RETURN '{}';
    END IF;
    FOR s IN 0 .. jsonb_array_length(steps) - 1 LOOP
        step := steps->s;
        label := step->>'table';
        IF NOT step->'serves' ?| wanted THEN
            whole := whole || label;
            CONTINUE;
        END IF;
        marked_column := NULL;
        members := NULL;
        filters := '{}';
        filtered := '{}';
        BEGIN
            SELECT definition->'shape' INTO STRICT shape FROM tables WHERE name = label;
            relation := shape->>'oid';
            key := shape->'primary_key';
            gives := step->'gives';
            FOR i IN 0 .. least(jsonb_array_length(step->'limits'), 16) - 1 LOOP
                part := step->'limits'->i;
                column_name := part->>'column';
                type_oid := jsonb_path_query_first(shape, find_column, part)::text;
                WHILE type_oid >= 10000 LOOP
                    SELECT typbasetype INTO base_oid FROM pg_type WHERE oid = type_oid AND typtype = 'd';
                    EXIT WHEN NOT FOUND;
                    type_oid := base_oid;
                END LOOP;
                texts := CASE
                    WHEN type_oid IS NULL THEN NULL
                    WHEN part ? 'null' THEN '{""}'
                    WHEN part ? 'slot' THEN slots[(part->'slot')::integer]::text[]
                    ELSE read_values(part, given, type_oid)
                END;
                CONTINUE WHEN texts IS NULL;
                filtered := filtered || column_name;
                filters := filters || CASE
                    WHEN part ? 'null' THEN format('%I IS NULL', column_name)
                    WHEN type_oid IN (20, 21, 23) THEN format('%I = ANY (%L::bigint[])', column_name, texts)
                    ELSE format('%I::%3$s = ANY (%2$L::%3$s[])', column_name, texts, type_oid::regtype)
                END;
                IF marked_column IS NULL AND part ? 'marks' AND (label = ANY (wanted)) IS NOT FALSE
                    AND cardinality(mark_values) + cardinality(texts) <= most_marks THEN
                    marked_column := column_name || CASE WHEN part ? 'null' THEN ' is null' ELSE '' END;
                    marked_values := texts;
                    mark_tables := mark_tables || array_fill(label, ARRAY[cardinality(texts) + 1]);
                    mark_columns := mark_columns || array_fill(marked_column, ARRAY[cardinality(texts)]) || NULL::text;
                    mark_values := mark_values || texts || ('from:' || column_name);
                END IF;
            END LOOP;
            room := least(most_members, most_marks - cardinality(mark_values));

            IF gives = '[]' AND key = jsonb_build_array(marked_column) THEN
                -- Only these keys can be members, and no other scan needs to know which are.
                members := CASE WHEN cardinality(marked_values) <= room THEN marked_values END;
            ELSIF filters <> '{}' AND (marked_column IS NOT NULL OR gives <> '[]') THEN
                gives_only_key := jsonb_array_length(gives) = 1 AND key = jsonb_build_array(gives->0->'column');
                outputs := '{}';
                FOR i IN 0 .. jsonb_array_length(key) - 1 LOOP
                    part := jsonb_build_object('column', key->i);
                    outputs := outputs || spelling_of(part->>'column', jsonb_path_query_first(shape, find_column, part)::text::oid);
                END LOOP;
                outputs := ARRAY[CASE WHEN key = '[]' THEN 'NULL::text' ELSE array_to_string(outputs, $join$ || ' ' || $join$) END];
                FOR i IN 0 .. least(jsonb_array_length(gives), 256) - 1 LOOP
                    EXIT WHEN gives_only_key;
                    type_oid := jsonb_path_query_first(shape, find_column, gives->i)::text;
                    outputs := outputs || spelling_of(CASE WHEN type_oid IS NOT NULL THEN gives->i->>'column' END, type_oid);
                END LOOP;
                query := format('SELECT %s FROM %s WHERE %s LIMIT %s',
                    CASE WHEN cardinality(outputs) = 1 THEN outputs[1] ELSE 'ARRAY[' || array_to_string(outputs, ', ') || ']' END,
                    relation::regclass, array_to_string(filters, ' AND '), room + 1);
                -- An index ends the search at the limit, unless other conditions discard what it finds.
                IF cardinality(filtered) = 1 AND filtered[1] = key->>0 THEN
                    cost := 0;
                ELSE
                    PERFORM FROM pg_index
                    WHERE indrelid = relation AND indisvalid AND indpred IS NULL
                        AND (cardinality(filtered) = 1 OR indisunique AND indnkeyatts = 1)
                        AND (SELECT attname = ANY (filtered) AND attcollation = indcollation[0]
                            FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[0])
                        AND pg_index_column_has_property(indexrelid, 1, 'orderable');
                    cost := CASE WHEN FOUND THEN 0 ELSE estimate(query) END;
                END IF;
                IF cost <= budget THEN
                    budget := budget - cost;
                    EXECUTE 'SELECT ARRAY(' || query || ')' INTO members;
                    IF array_length(members, 1) > room THEN
                        members := NULL;
                    ELSIF gives_only_key THEN
                        slots[(gives->0->'slot')::integer & 1023] := members;
                    ELSIF cardinality(outputs) > 1 THEN
                        FOR i IN 2 .. cardinality(outputs) LOOP
                            slots[(gives->(i - 2)->'slot')::integer & 1023] := ARRAY(
                                SELECT DISTINCT v FROM unnest(members[:][i:i]) v WHERE v IS NOT NULL);
                        END LOOP;
                        members := ARRAY(SELECT unnest(members[:][1:1]));
                    END IF;
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            -- A value that is not of its type, a lock, a privilege that the caller has only through a view.
            members := NULL;
        END;
        -- With no primary key, nothing says which row has changed.
        IF key = '[]' THEN
            members := NULL;
        END IF;
        IF marked_column IS NULL THEN
            whole := whole || label;
        ELSE
            mark_tables := mark_tables || array_fill(label, ARRAY[coalesce(cardinality(members), 1)]);
            mark_columns := mark_columns || CASE WHEN members IS NULL THEN ARRAY[NULL::text] ELSE array_fill(''::text, ARRAY[cardinality(members)]) END;
            mark_values := mark_values || coalesce(members, '{rewritten}');
        END IF;
    END LOOP;

    RETURN (
        SELECT coalesce(json_object_agg(t, marks), '{}') FROM (
            SELECT t COLLATE "C", array_agg(DISTINCT CASE WHEN c IS NULL THEN v
                ELSE left(encode(sha256(convert_to((SELECT salt FROM manifest) || ' ' || c || ' ' || v, 'UTF8')), 'hex'), 16)
            END COLLATE "C") AS marks
            FROM unnest(mark_tables, mark_columns, mark_values) m (t, c, v)
            WHERE t <> ALL (whole) GROUP BY 1
        ) by_table
    );
EXCEPTION WHEN OTHERS THEN
    RETURN '{}';
END $$;
