-- Changes whenever what catalog.sql or catalog_fingerprint.sql gives could, for any table, at a fraction of their cost.
-- Any change of a catalog row gives it a new xmin; OIDs from 16384 on are the user's own.
SELECT concat_ws(' ', count(*), sum(hashtext(xmin::text)), pg_conf_load_time(), (
    SELECT sum(hashtextextended(row(oid, rolname, rolsuper, rolinherit, rolbypassrls)::text, 0)::numeric) FROM pg_roles
)) FROM (
    SELECT xmin FROM pg_class
    UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND (attnum > 0 OR attacl IS NOT NULL)
    UNION ALL SELECT xmin FROM pg_attrdef
    UNION ALL SELECT xmin FROM pg_index
    UNION ALL SELECT xmin FROM pg_inherits
    UNION ALL SELECT xmin FROM pg_namespace
    UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_enum
    UNION ALL SELECT xmin FROM pg_constraint WHERE contypid > 0
    UNION ALL SELECT xmin FROM pg_rewrite
    UNION ALL SELECT xmin FROM pg_policy
    UNION ALL SELECT xmin FROM pg_proc WHERE oid >= 16384 OR proacl IS NOT NULL
    UNION ALL SELECT xmin FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_opclass WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_amop WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_collation WHERE oid >= 16384
    UNION ALL SELECT xmin FROM pg_ts_dict
    UNION ALL SELECT xmin FROM pg_ts_config
    UNION ALL SELECT xmin FROM pg_ts_config_map
    UNION ALL SELECT xmin FROM pg_database
    UNION ALL SELECT xmin FROM pg_db_role_setting
    UNION ALL SELECT xmin FROM pg_auth_members
    UNION ALL SELECT xmin FROM pg_publication
    UNION ALL SELECT xmin FROM pg_publication_rel
    -- A published schema. Postgres 14 has no pg_publication_namespace.
    UNION ALL SELECT xmin FROM pg_depend
        WHERE refclassid = 'pg_publication'::regclass AND classid <> 'pg_publication_rel'::regclass
) versions
