-- The number of the last migration applied to the schema $1: 0 if there is none. The first left no comment.
SELECT coalesce(max(coalesce(substring(obj_description(c.oid, 'pg_class') FROM '^walcache schema ([0-9]{1,9})$')::integer, 1)), 0)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = 'manifest'
