-- A session that is restoring this database or changing its schema, and a count of the schema's objects.
-- It uses only what every role may see of another role's session.
SELECT (
    SELECT concat('pid ', a.pid, ' (role ', a.usename, ', application "', a.application_name, '")')
    FROM pg_stat_activity a
    WHERE a.datname = current_database() AND a.pid <> pg_backend_pid() AND (
        a.application_name = 'pg_restore'
        -- A dump in plain SQL is restored by psql.
        OR a.backend_xid IS NOT NULL AND (a.application_name = 'psql' OR a.pid IN (
            SELECT l.pid FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
            WHERE l.database = a.datid AND c.relpersistence <> 't' AND c.relkind IN ('r', 'p')
                AND c.relnamespace <> ALL (SELECT oid FROM pg_namespace WHERE nspname = $1)
                AND l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'AccessExclusiveLock')
        ))
    )
    ORDER BY a.pid LIMIT 1
), (SELECT count(*) FROM pg_class WHERE relpersistence <> 't') + (SELECT count(*) FROM pg_proc)
    + (SELECT count(*) FROM pg_constraint WHERE NOT pg_is_other_temp_schema(connamespace))
