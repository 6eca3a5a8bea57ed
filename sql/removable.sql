-- What our role may not drop, of the publication $2 and of walcache's objects in the schema $1. Null if nothing.
SELECT string_agg(DISTINCT what, ' or ') FROM (
    SELECT 'the publication' FROM pg_publication WHERE pubname = $2 AND NOT pg_has_role(pubowner, 'usage')
    UNION ALL
    SELECT 'the schema' FROM pg_namespace n, LATERAL (
        SELECT relowner FROM pg_class
        WHERE relnamespace = n.oid AND relname IN ('manifest', 'tables', 'retired', 'boot', 'marker')
        UNION
        SELECT proowner FROM pg_proc WHERE pronamespace = n.oid AND proname IN ('token', 'wal_position')
    ) objects (owner)
    WHERE n.nspname = $1 AND NOT pg_has_role(n.nspowner, 'usage') AND NOT pg_has_role(owner, 'usage')
) forbidden (what)
