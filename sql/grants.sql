GRANT USAGE ON SCHEMA {schema} TO PUBLIC;
GRANT SELECT ON {schema}.manifest, {schema}.tables, {schema}.retired, {schema}.marker TO PUBLIC;
GRANT EXECUTE ON FUNCTION {schema}.wal_position(), {schema}.token() TO PUBLIC;
GRANT EXECUTE ON FUNCTION {schema}.session(), {schema}.describe_session(name[]), {schema}.position() TO PUBLIC;
GRANT EXECUTE ON FUNCTION {schema}.read_set(text, text, text), {schema}.read_values(jsonb, jsonb, oid),
    {schema}.spell(anyelement), {schema}.spelling_of(text, oid), {schema}.estimate(text) TO PUBLIC;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON {schema}.manifest, {schema}.tables, {schema}.retired, {schema}.boot TO {role};
