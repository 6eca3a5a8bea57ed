-- The manifest as JSON, or only its tables named in $1. It is left out if its revision is still $2.
SELECT revision, format, CASE WHEN revision IS DISTINCT FROM $2 THEN json_build_object(
    'settings', settings,
    'salt', to_jsonb(m)->>'salt',
    'tables', (SELECT coalesce(json_object_agg(t.name, t), '{}') FROM (
        SELECT *, xmin::text AS revision FROM {schema}.tables WHERE $1 IS NULL OR name = ANY ($1)) t),
    'retired', (SELECT coalesce(json_agg(pattern), '[]') FROM {schema}.retired)
)::text END
FROM {schema}.manifest m, LATERAL (
    SELECT concat_ws('/', m.xmin,
        (SELECT string_agg(xmin::text, ' ') FROM {schema}.tables),
        (SELECT string_agg(xmin::text, ' ') FROM {schema}.retired)) AS revision
    OFFSET 0
) r
