-- What the last statement of this transaction ran as, and the relations that it read, which it still has locked.
-- It calls functions alone, since reading a catalog would add that catalog to its own answer.
SELECT current_user::text, pg_catalog.current_setting('search_path'),
    coalesce(pg_catalog.array_agg(l.relation), '{}'),
    coalesce(pg_catalog.bool_or(l.mode NOT IN ('AccessShareLock', 'RowShareLock')), false)
FROM pg_catalog.pg_lock_status() l
WHERE CASE WHEN l.pid = pg_catalog.pg_backend_pid() AND l.locktype = 'relation' AND l.mode <> 'SIReadLock' THEN
    coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::pg_catalog.regclass, l.relation, 0)).type, '')
        NOT IN ('index', 'toast table', 'composite type')
END
