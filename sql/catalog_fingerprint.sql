-- Changes with anything in the catalog that a plan, or a role's right to a cached table, rests on. $1 are the cached
-- tables' names. Any change of a catalog row gives it a new xmin; OIDs from 16384 on are the user's own.
-- Each catalog that is read here must be in catalog_versions.sql too.
WITH schemas AS MATERIALIZED (
    SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'
), types AS MATERIALIZED (
    -- Not a table's row type or its array, or every new table would count.
    SELECT t.oid, t.xmin, t.typname FROM pg_type t
    WHERE t.oid >= 16384 AND t.typrelid = 0 AND t.typcategory <> 'A' AND t.typnamespace IN (SELECT oid FROM schemas)
), relations AS MATERIALIZED (
    -- By name in every schema, since one relation can hide another. By content, since TRUNCATE rewrites the row.
    SELECT c.oid, c.xmin, c.relfilenode, row(c.oid, c.relname, c.relnamespace, c.relowner, c.relacl, c.relrowsecurity, c.relforcerowsecurity,
        CASE WHEN c.relkind = 'v' THEN c.reloptions END)::text AS content
    FROM pg_class c
    WHERE c.relpersistence <> 't' AND c.relname IN (
        SELECT unnest($1::name[])
        UNION SELECT typname FROM types
        UNION SELECT relname FROM pg_class WHERE relkind IN ('v', 'c') AND oid >= 16384 AND relpersistence <> 't')
)
SELECT concat_ws(' ', count(*), sum(hashtextextended(content, 0)::numeric)),
    (SELECT concat(sum(hashtext(xmin::text))) FROM relations), (SELECT concat(sum(hashoid(relfilenode))) FROM relations)
FROM (
    SELECT content FROM relations
    UNION ALL SELECT row(oid, rolname, rolsuper, rolinherit, rolbypassrls)::text FROM pg_roles
    -- A reload changes the settings of sessions that are open, and tells their clients of only a few.
    UNION ALL SELECT extract(epoch FROM pg_conf_load_time())::text
    UNION ALL SELECT datdba::text FROM pg_database WHERE datname = current_database()
    UNION ALL SELECT concat_ws(' ', source, count(*), sum(xmin::text::bigint)) FROM (
        SELECT 'schema', xmin FROM schemas
        UNION ALL SELECT 'type', xmin FROM types
        UNION ALL SELECT 'column', xmin FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT oid FROM relations))
        UNION ALL SELECT 'view', xmin FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM relations)
        UNION ALL SELECT 'policy', xmin FROM pg_policy WHERE polrelid IN (SELECT oid FROM relations)
        UNION ALL SELECT 'function', xmin FROM pg_proc
            WHERE (oid >= 16384 OR proacl IS NOT NULL) AND pronamespace IN (SELECT oid FROM schemas)
        UNION ALL SELECT 'operator', xmin FROM pg_operator WHERE oid >= 16384 AND oprnamespace IN (SELECT oid FROM schemas)
        UNION ALL SELECT 'ordering', xmin FROM pg_amop WHERE oid >= 16384
        UNION ALL SELECT 'cast', xmin FROM pg_cast WHERE oid >= 16384
        UNION ALL SELECT 'label', xmin FROM pg_enum
        UNION ALL SELECT 'check', xmin FROM pg_constraint WHERE contypid > 0
        UNION ALL SELECT 'collation', xmin FROM pg_collation WHERE oid >= 16384
        UNION ALL SELECT 'dictionary', xmin FROM pg_ts_dict
        UNION ALL SELECT 'text search', xmin FROM pg_ts_config
        UNION ALL SELECT 'token map', xmin FROM pg_ts_config_map
        UNION ALL SELECT 'setting', xmin FROM pg_db_role_setting
        UNION ALL SELECT 'membership', xmin FROM pg_auth_members
    ) versions (source, xmin) GROUP BY source
) parts
