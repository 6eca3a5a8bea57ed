-- What `walcache init` knows of each table beyond catalog.sql. A partitioned table counts as all its partitions.
-- No function here locks a table, as pg_table_size would, so a migration cannot hold it up.
WITH RECURSIVE roots AS (
    SELECT c.oid, n.nspname, c.relname, c.relowner
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
        AND n.nspname <> 'information_schema' AND NOT starts_with(n.nspname, 'pg_')
        -- Neither an extension's tables, nor those of a walcache under any name.
        AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        AND n.oid NOT IN (
            SELECT relnamespace FROM pg_class WHERE relname IN ('manifest', 'boot', 'retired')
            GROUP BY 1 HAVING count(*) = 3)
), members (root, oid) AS (
    SELECT oid, oid FROM roots
    UNION ALL
    SELECT m.root, i.inhrelid FROM members m JOIN pg_inherits i ON i.inhparent = m.oid
), activity AS (
    SELECT m.root,
        -- reltuples is -1 until the first ANALYZE, and n_live_tup is 0 after a crash.
        sum(greatest(c.reltuples::bigint, s.n_live_tup, 0)) FILTER (WHERE c.relkind = 'r') AS rows,
        sum(coalesce(s.seq_scan, 0) + coalesce(s.idx_scan, 0)) AS scans,
        sum(s.n_tup_ins) AS inserts, sum(s.n_tup_upd + s.n_tup_del) AS changes
    FROM members m JOIN pg_class c USING (oid) LEFT JOIN pg_stat_all_tables s ON s.relid = m.oid
    GROUP BY m.root
), widths AS MATERIALIZED (
    SELECT schemaname, tablename, json_object_agg(attname, (avg_width * (1 - null_frac))::integer) AS widths
    FROM pg_stats GROUP BY 1, 2
)
SELECT json_build_object(
    'table', json_build_object('schema', r.nspname, 'name', r.relname),
    'owned', pg_has_role(r.relowner, 'usage'),
    'rows', coalesce(a.rows, 0), 'scans', a.scans,
    'inserts', coalesce(a.inserts, 0), 'changes', coalesce(a.changes, 0),
    'widths', coalesce(w.widths, '{}'),
    'foreign_keys', ARRAY(
        SELECT to_json(k.conkey) FROM pg_constraint k
        WHERE k.conrelid = r.oid AND k.contype = 'f' AND EXISTS (
            SELECT FROM pg_index i WHERE i.indrelid = r.oid AND i.indisvalid
                AND i.indkey[0:cardinality(k.conkey) - 1] @> k.conkey)
        GROUP BY k.conkey ORDER BY k.conkey)
)::text
FROM roots r JOIN activity a ON a.root = r.oid
LEFT JOIN widths w ON (w.schemaname, w.tablename) = (r.nspname, r.relname)
ORDER BY r.nspname <> 'public', r.nspname, r.relname
