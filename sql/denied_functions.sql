-- The built-in functions that the daemon calls and our role may not. Hardened servers revoke some of them.
SELECT p.oid::regprocedure::text FROM pg_proc p
WHERE p.pronamespace = 'pg_catalog'::regnamespace AND NOT has_function_privilege(p.oid, 'execute') AND (
    p.proname = 'pg_logical_emit_message' AND p.proargtypes[2] = 'text'::regtype
    OR p.proname IN (
        'pg_create_logical_replication_slot', 'pg_copy_logical_replication_slot', 'pg_drop_replication_slot',
        'pg_get_replication_slots',
        'pg_current_wal_insert_lsn', 'pg_current_wal_flush_lsn', 'pg_current_snapshot', 'pg_current_xact_id',
        'pg_postmaster_start_time', 'pg_stat_get_activity', 'pg_lock_status', 'pg_prepared_xact')
)
ORDER BY 1
