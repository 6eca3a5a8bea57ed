-- Those of the 32-bit transaction IDs $1 that have aborted, or are too old to tell. Each is within 2^31 of the present.
SELECT ARRAY(
    SELECT xid FROM unnest($1::oid[]) xid, CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS bigint) present
    WHERE coalesce(
        pg_xact_status((present + ((xid::bigint - present + 2147483648) & 4294967295) - 2147483648)::text::xid8),
        'aborted') = 'aborted')
