-- Describes the tables ($1 schemas, $2 names), their types and the publication $3 in one snapshot.
-- The description is left out if its digest is still $4. Unless $5, so are the other tables of the publication.
-- Plain catalog reads only: functions such as pg_partition_tree or pg_get_expr lock the table, and one
-- migration would then stall the probe for every table.
-- Each catalog that is read here must be in catalog_versions.sql too.
WITH RECURSIVE wanted AS (
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relrowsecurity, c.relnamespace, c.relispartition
    FROM unnest($1::text[], $2::text[]) w (nspname, relname)
    JOIN pg_namespace n ON n.nspname = w.nspname::name
    -- With a schema for each tenant, a join by the name first would pair every table with every other.
    CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE relnamespace = n.oid AND relname = w.relname::name OFFSET 0) c
), publication AS (
    SELECT p.oid, p.xmin, p.puballtables,
        p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND p.pubviaroot AS complete
    FROM pg_publication p WHERE p.pubname = $3::name
), members (root, oid, link, leaving) AS (
    SELECT oid, oid, '', false FROM wanted
    UNION ALL
    SELECT m.root, i.inhrelid, i.xmin::text, i.inhdetachpending
    FROM members m JOIN pg_inherits i ON i.inhparent = m.oid
), ancestors (root, oid) AS (
    SELECT w.oid, i.inhparent FROM wanted w JOIN pg_inherits i ON i.inhrelid = w.oid WHERE w.relispartition
    UNION ALL
    SELECT a.root, i.inhparent FROM ancestors a JOIN pg_inherits i ON i.inhrelid = a.oid
), types (oid) AS (
    SELECT a.atttypid FROM wanted w JOIN pg_attribute a ON a.attrelid = w.oid AND a.attnum > 0
    UNION
    SELECT part.oid FROM types JOIN pg_type t USING (oid), LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
    ) part (oid)
), member_lists AS (
    SELECT m.root, json_agg(json_build_object(
        'oid', c.oid::bigint, 'name', c.relname, 'kind', c.relkind, 'persistence', c.relpersistence,
        'identity', c.relreplident, 'storage', concat_ws(' ', c.relfilenode, m.link), 'leaving', m.leaving,
        'identity_columns', ARRAY(
            SELECT a.attname FROM pg_index i
            JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
            WHERE c.relreplident = 'i' AND i.indrelid = c.oid AND i.indisreplident ORDER BY a.attnum)
    ) ORDER BY c.oid) AS list
    FROM members m JOIN pg_class c USING (oid) GROUP BY m.root
), description AS MATERIALIZED (
    SELECT json_build_object(
        'version', current_setting('server_version_num')::integer,
        'tables', ARRAY(
            SELECT json_build_object(
                'table', json_build_object('schema', w.nspname, 'name', w.relname),
                'oid', w.oid::bigint, 'kind', w.relkind, 'row_security', w.relrowsecurity,
                -- Column -6 is tableoid. By name it would be an error for a view, which has none.
                'readable', coalesce(has_schema_privilege(w.relnamespace, 'usage')
                    AND has_column_privilege(w.oid, -6::smallint, 'select'), false),
                'denied', ARRAY(
                    SELECT a.attnum FROM pg_attribute a
                    WHERE NOT has_table_privilege(w.oid, 'select') AND a.attrelid = w.oid AND a.attnum > 0
                        AND NOT has_column_privilege(w.oid, a.attnum, 'select')
                    ORDER BY 1),
                'ancestors', ARRAY(SELECT a.oid::bigint FROM ancestors a WHERE w.relispartition AND a.root = w.oid),
                'members', l.list,
                'columns', ARRAY(
                    SELECT json_build_array(a.attname, a.attnum, a.atttypid::bigint,
                        CASE WHEN a.attgenerated <> '' THEN (
                            SELECT d.oid::bigint FROM pg_attrdef d WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum
                        ) END,
                        a.attcollation IN (0, 100)
                            OR (SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation),
                        a.attcollation::bigint)
                    FROM pg_attribute a WHERE a.attrelid = w.oid AND a.attnum > 0 AND NOT a.attisdropped
                    ORDER BY a.attnum),
                'indexes', ARRAY(
                    SELECT json_build_object(
                        'oid', i.indexrelid::bigint, 'primary', i.indisprimary, 'immediate', i.indimmediate,
                        'name', (SELECT relname FROM pg_class WHERE oid = i.indexrelid),
                        'columns', i.indkey[0:i.indnkeyatts - 1], 'partial', i.indpred IS NOT NULL,
                        'operator_schemas', ARRAY(
                            SELECT (SELECT n.nspname FROM pg_opclass o JOIN pg_namespace n ON n.oid = o.opcnamespace
                                    WHERE o.oid = class)
                            FROM unnest(i.indclass::oid[]) class),
                        'mentions', ARRAY(
                            SELECT d.refobjsubid FROM pg_depend d
                            WHERE (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND d.objid = i.indexrelid
                                AND d.classid = 'pg_class'::regclass AND d.refobjid = w.oid AND d.refobjsubid > 0
                            ORDER BY 1),
                        'definition', concat_ws(' ', i.indclass, i.indcollation, i.indexprs, i.indpred))
                    FROM pg_index i WHERE i.indrelid = w.oid AND i.indisunique AND i.indisvalid
                    ORDER BY i.indexrelid))
            -- Each side has every table. A full join only rules out a nested loop.
            FROM wanted w FULL JOIN member_lists l ON l.root = w.oid ORDER BY w.oid),
        'types', (
            SELECT coalesce(json_object_agg(t.oid, json_build_object(
                'name', json_build_object('schema', n.nspname, 'name', t.typname),
                'kind', t.typtype, 'delimiter', ascii(t.typdelim::text), 'base', nullif(t.typbasetype, 0)::bigint,
                'element', CASE WHEN t.typsubscript = 'array_subscript_handler'::regproc THEN t.typelem::bigint END,
                'array', nullif(t.typarray, 0)::bigint,
                'own_json', t.oid >= 16384 AND EXISTS (
                    SELECT FROM pg_cast
                    WHERE castsource = t.oid AND casttarget = 'json'::regtype AND castmethod = 'f'),
                'parts', ARRAY(
                    SELECT atttypid::bigint FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
                    UNION SELECT rngsubtype::bigint FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
                    ORDER BY 1),
                'stamp', concat(
                    (SELECT string_agg(concat_ws(' ', enumlabel, xmin), ' ' ORDER BY oid)
                     FROM pg_enum WHERE enumtypid = t.oid),
                    (SELECT string_agg(concat_ws(' ', attname, xmin), ' ' ORDER BY attnum)
                     FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0))
            ) ORDER BY t.oid), '{}')
            FROM types JOIN pg_type t USING (oid) JOIN pg_namespace n ON n.oid = t.typnamespace),
        'publication', (
            SELECT json_build_object(
                'stamp', concat_ws(' ', p.oid, p.xmin), 'complete', p.complete, 'all_tables', p.puballtables,
                -- Through pg_depend, because Postgres 14 has no pg_publication_namespace.
                'schemas', ARRAY(
                    SELECT n.nspname FROM pg_depend link
                    JOIN pg_depend d USING (classid, objid) JOIN pg_namespace n ON n.oid = d.refobjid
                    WHERE link.refclassid = 'pg_publication'::regclass AND link.refobjid = p.oid
                        AND link.classid = to_regclass('pg_catalog.pg_publication_namespace')
                        AND d.refclassid = 'pg_namespace'::regclass ORDER BY 1),
                'tables', (
                    SELECT coalesce(json_object_agg(r.prrelid, json_build_object(
                        'table', json_build_object('schema', n.nspname, 'name', c.relname),
                        'stamp', concat_ws(' ', r.oid, r.xmin),
                        -- Through JSON, because Postgres 14 has neither column.
                        'filtered', json_strip_nulls(to_json(r))::jsonb ?| ARRAY['prqual', 'prattrs']
                    ) ORDER BY r.prrelid), '{}')
                    FROM pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid
                    JOIN pg_namespace n ON n.oid = c.relnamespace WHERE r.prpubid = p.oid
                        AND ($5 OR r.prrelid = ANY (ARRAY(SELECT oid FROM wanted UNION SELECT oid FROM ancestors)))))
            FROM publication p)
    )::text AS text
)
SELECT digest, CASE WHEN digest IS DISTINCT FROM $4 THEN text END
FROM (SELECT encode(sha256(convert_to(text, 'UTF8')), 'hex') AS digest, text FROM description OFFSET 0) d
