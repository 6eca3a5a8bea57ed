-- Readers take the salt as the sign that the functions below are there.
ALTER TABLE {schema}.manifest ADD COLUMN IF NOT EXISTS salt text NOT NULL DEFAULT replace(gen_random_uuid()::text, '-', '');

CREATE OR REPLACE FUNCTION {schema}.describe_session(searched name[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, {schema}, pg_temp AS $$
DECLARE
    schemas name[] := searched;
    marker text;
    refusal text;
BEGIN
    IF pg_is_in_recovery() OR current_setting('client_encoding') <> 'UTF8'
        OR current_setting('standard_conforming_strings') <> 'on' THEN
        refusal := 'session';
    ELSE
        SELECT m.marker INTO marker FROM marker m;
    END IF;
    -- The temporary schema outlives its tables, and has another name in each backend.
    IF pg_my_temp_schema() <> 0 THEN
        schemas := array_remove(schemas, pg_my_temp_schema()::regnamespace::name);
        IF EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()) THEN
            refusal := 'session';
        END IF;
    END IF;
    IF refusal IS NULL AND (pg_current_xact_id_if_assigned() IS NOT NULL
        OR current_setting('transaction_isolation') IN ('repeatable read', 'serializable')) THEN
        refusal := 'transaction';
    END IF;
    RETURN json_build_object('marker', marker, 'schemas', schemas, 'refusal', refusal, 'digest', left(encode(sha256(convert_to(ARRAY[
        current_user::text, schemas::text,
        current_setting('TimeZone'), current_setting('DateStyle'), current_setting('IntervalStyle'),
        current_setting('timezone_abbreviations'), current_setting('bytea_output'), current_setting('extra_float_digits'),
        current_setting('lc_monetary'), current_setting('lc_numeric'), current_setting('lc_time'),
        current_setting('default_text_search_config'), current_setting('array_nulls'), current_setting('backslash_quote'),
        current_setting('transform_null_equals'), current_setting('xmlbinary'), current_setting('xmloption'),
        current_setting('quote_all_identifiers'), current_setting('row_security'), current_setting('client_min_messages'),
        -- These let an index give only some of the rows.
        current_setting('gin_fuzzy_search_limit'), current_setting('hnsw.ef_search', true),
        current_setting('hnsw.iterative_scan', true), current_setting('ivfflat.probes', true)
    ]::text, 'UTF8')), 'hex'), 32));
END $$;

-- It has to run under the caller's search_path, so its names are resolved now, where no caller can replace them.
CREATE OR REPLACE FUNCTION {schema}.session() RETURNS text LANGUAGE sql
RETURN {schema}.describe_session(pg_catalog.current_schemas(true));

-- A commit is flushed before it is visible, unless synchronous_commit is off.
CREATE OR REPLACE FUNCTION {schema}.position() RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, {schema}, pg_temp AS $$
DECLARE
    marker text;
    snapshot text;
    is_async boolean;
    inserted bigint;
BEGIN
    SELECT (SELECT m.marker FROM marker m), pg_current_snapshot()::text, current_setting('synchronous_commit') = 'off' OR EXISTS (
        SELECT FROM pg_db_role_setting WHERE setconfig::text LIKE '%synchronous\_commit=%')
    INTO marker, snapshot, is_async;
    -- After the snapshot, so that it is past every commit in it.
    inserted := wal_position();
    RETURN concat_ws(' ', coalesce(marker, '0'),
        to_hex(CASE WHEN is_async THEN inserted ELSE least(inserted, (pg_current_wal_flush_lsn() - '0/0')::bigint) END),
        to_hex(inserted), snapshot);
END $$;
