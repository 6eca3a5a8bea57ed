-- An index of the table $1 that can find rows by the columns $2: one that starts with any of them.
SELECT (
    SELECT c.relname::text FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
    WHERE i.indrelid = $1 AND i.indisvalid AND i.indpred IS NULL AND a.attname = ANY ($2)
    ORDER BY (
        SELECT count(*) FROM pg_attribute
        WHERE attrelid = $1 AND attname = ANY ($2) AND attnum = ANY (i.indkey[0:cardinality($2) - 1])
    ) DESC, 1
    LIMIT 1
)
