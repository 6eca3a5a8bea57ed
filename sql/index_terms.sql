-- Each key of the indexes $1 as SQL: its expression, type and collation, the index's predicate, and the
-- schema of the key's `=`. That need not be its operator class's: btree_gist's classes use the built-in operators.
SELECT i.indexrelid, pg_get_indexdef(i.indexrelid, a.attnum, false), format_type(a.atttypid, -1),
    nullif(i.indcollation[a.attnum - 1], 0)::regcollation::text, pg_get_expr(i.indpred, i.indrelid), (
        SELECT n.nspname::text FROM pg_opclass c
        JOIN pg_amop m ON m.amopfamily = c.opcfamily AND m.amoplefttype = c.opcintype
        JOIN pg_operator o ON o.oid = m.amopopr AND o.oprname = '=' JOIN pg_namespace n ON n.oid = o.oprnamespace
        WHERE c.oid = i.indclass[a.attnum - 1] LIMIT 1)
FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indexrelid AND a.attnum <= i.indnkeyatts
WHERE i.indexrelid = ANY ($1)
ORDER BY i.indexrelid, a.attnum
