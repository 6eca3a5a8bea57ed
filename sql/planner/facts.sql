-- What the planner needs to know of the relations $2 and the functions and types $3 in the schemas $1, and of the
-- operators $4. Only pg_get_viewdef takes locks.
WITH RECURSIVE schemas AS MATERIALIZED (
    SELECT ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY ($1::name[]) AND nspname !~ '^pg_temp_') AS oids
), relations AS MATERIALIZED (
    SELECT c.oid, (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname, c.relkind,
        c.relispartition, c.relrowsecurity, c.reltuples
    FROM pg_class c WHERE c.relname = ANY ($2::name[]) AND c.relnamespace = ANY ((SELECT oids FROM schemas)::oid[])
), routines AS MATERIALIZED (
    SELECT false AS is_operator, p.oid, p.proname AS name, p.pronamespace AS namespace, p.prorettype AS result,
        CASE WHEN p.provariadic = 0 THEN p.proargtypes::oid[] ELSE p.proargtypes[:p.pronargs - 2] || p.provariadic END
            AS parameters,
        p.pronargdefaults AS defaults, p.provariadic <> 0 AS is_variadic,
        CASE
            WHEN p.oid < 16384 THEN p.provolatile
            -- A default that is more than a constant.
            WHEN p.proargdefaults::text ~ '\{(?!CONST )' THEN 'v'
            -- An aggregate is marked immutable whatever it calls.
            WHEN p.prokind = 'a' AND EXISTS (
                SELECT FROM pg_aggregate a, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn,
                    aggdeserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) support
                WHERE a.aggfnoid = p.oid AND (SELECT provolatile FROM pg_proc WHERE oid = support) <> 'i') THEN 'v'
            ELSE p.provolatile
        END AS volatility
    FROM pg_proc p WHERE p.proname = ANY ($3::name[]) AND p.pronamespace = ANY ((SELECT oids FROM schemas)::oid[])
    UNION ALL
    SELECT true, o.oid, o.oprname, o.oprnamespace, o.oprresult, array_remove(ARRAY[o.oprleft, o.oprright], 0), 0::int2,
        false, (SELECT provolatile FROM pg_proc WHERE oid = o.oprcode)
    FROM pg_operator o WHERE o.oprname = ANY ($4::name[]) AND o.oprcode::oid <> 0
), user_casts AS MATERIALIZED (
    SELECT * FROM pg_cast WHERE oid >= 16384
), types (oid) AS (
    SELECT unnest(ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped))
    FROM relations r
    UNION SELECT unnest(parameters || result) FROM routines
    UNION SELECT oid FROM pg_type
        WHERE typname = ANY ($3::name[]) AND typnamespace = ANY ((SELECT oids FROM schemas)::oid[])
    -- A statement can make a value of these with no mention of its type.
    UNION SELECT used FROM user_casts, unnest(ARRAY[castsource, casttarget]) used
        WHERE used < 16384 OR (SELECT typelem <> 0 OR typrelid <> 0 FROM pg_type WHERE oid = used)
    UNION SELECT unnest((
        SELECT array_remove(ARRAY[t.typbasetype, t.typelem], 0) || CASE
            WHEN t.typtype = 'c' THEN ARRAY(
                SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
            WHEN t.typtype IN ('r', 'm') THEN ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
        END FROM pg_type t WHERE t.oid = types.oid))
    FROM types
), overloads AS (
    SELECT is_operator, name, json_agg(json_build_object(
        'oid', oid::bigint, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = namespace),
        'volatility', volatility, 'parameters', parameters::bigint[], 'defaults', defaults,
        'is_variadic', is_variadic, 'result', result::bigint)) AS list
    FROM routines GROUP BY 1, 2
)
SELECT json_build_array(
    ARRAY(
        SELECT json_build_object(
            'schema', r.nspname, 'name', r.relname, 'oid', r.oid::bigint, 'kind', r.relkind,
            'is_partition', r.relispartition, 'row_security', r.relrowsecurity,
            'view_definition', CASE WHEN r.relkind = 'v' AND r.oid >= 16384 THEN pg_get_viewdef(r.oid) END,
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', a.attname, 'number', a.attnum, 'type_oid', a.atttypid::bigint,
                    'is_plain', a.attgenerated = '' AND (a.attcollation IN (0, 100)
                        OR (SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation)),
                    'rows_per_value', coalesce(
                        (SELECT 1 FROM pg_index i WHERE i.indrelid = r.oid AND i.indisunique AND i.indnkeyatts = 1
                            AND i.indkey[0] = a.attnum AND i.indpred IS NULL LIMIT 1),
                        -- A little over 1 at least, so that a key comes first.
                        (SELECT 0.1 + greatest(1, CASE WHEN n_distinct < 0 THEN -1 ELSE r.reltuples END / n_distinct)
                         FROM pg_stats s WHERE s.schemaname = r.nspname AND s.tablename = r.relname
                            AND s.attname = a.attname AND n_distinct <> 0 LIMIT 1)))
                FROM pg_attribute a WHERE a.attrelid = r.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum))
        FROM relations r),
    (SELECT coalesce(json_object_agg(name, list), '{}') FROM overloads WHERE NOT is_operator),
    (SELECT coalesce(json_object_agg(name, list), '{}') FROM overloads WHERE is_operator),
    ARRAY(
        SELECT json_build_object(
            'source', castsource::bigint, 'target', casttarget::bigint, 'context', castcontext, 'method', castmethod,
            'is_immutable', castfunc = 0 OR (SELECT provolatile = 'i' FROM pg_proc WHERE oid = castfunc))
        FROM user_casts WHERE ARRAY[castsource, casttarget] <@ ARRAY(SELECT oid FROM types)),
    (SELECT coalesce(json_object_agg(types.oid, (
        SELECT json_build_object(
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace), 'name', t.typname,
            'kind', t.typtype, 'category', t.typcategory,
            'parts', (array_remove(ARRAY[t.typbasetype, t.typelem], 0) || CASE
                WHEN t.typtype = 'c' THEN ARRAY(
                    SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
                WHEN t.typtype IN ('r', 'm') THEN ARRAY(
                    SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
            END)::bigint[],
            'has_check', t.typtype = 'd' AND EXISTS (SELECT FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'),
            'has_immutable_text', t.oid < 16384
                OR (SELECT bool_and(provolatile = 'i') FROM pg_proc WHERE oid IN (t.typinput, t.typoutput)))
        FROM pg_type t WHERE t.oid = types.oid)), '{}') FROM types)
)::text
