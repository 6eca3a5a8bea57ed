-- The sessions whose locks keep the table $1.$2 from being published, as one line. Null if there is none.
SELECT string_agg(DISTINCT coalesce(
    'pid ' || l.pid || concat(' (role ', coalesce(a.usename, 'autovacuum'), ', application "', a.application_name, '")'),
    'a prepared transaction'), ', ')
FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_stat_activity a USING (pid)
WHERE n.nspname = $1 AND c.relname = $2 AND l.granted
    AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND l.mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock', 'SIReadLock')
