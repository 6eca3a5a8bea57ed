-- By name and without CASCADE, so that nothing of anyone else's goes with them.
DROP FUNCTION IF EXISTS {schema}.read_set(text, text, text), {schema}.read_values(jsonb, jsonb, oid),
    {schema}.spell(anyelement), {schema}.spelling_of(text, oid), {schema}.estimate(text);
DROP FUNCTION IF EXISTS {schema}.session(), {schema}.describe_session(name[]), {schema}.position();
DROP FUNCTION IF EXISTS {schema}.token(), {schema}.wal_position();
DROP VIEW IF EXISTS {schema}.marker;
DROP TABLE IF EXISTS {schema}.manifest, {schema}.tables, {schema}.retired, {schema}.boot;
