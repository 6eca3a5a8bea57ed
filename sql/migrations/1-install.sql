CREATE SCHEMA IF NOT EXISTS {schema};

CREATE TABLE IF NOT EXISTS {schema}.manifest (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    format integer NOT NULL,
    settings jsonb NOT NULL
);

CREATE TABLE IF NOT EXISTS {schema}.tables (
    name text PRIMARY KEY,
    version bigint NOT NULL,
    cause text NOT NULL,
    paused boolean NOT NULL DEFAULT false,
    definition jsonb NOT NULL
);

-- Key patterns that are no longer in use and wait to be swept.
CREATE TABLE IF NOT EXISTS {schema}.retired (pattern jsonb PRIMARY KEY);

-- Unlogged, so that a crash, a promotion or a hot restore empties it.
CREATE UNLOGGED TABLE IF NOT EXISTS {schema}.boot (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    value text NOT NULL
);

-- Tells one life of one database from every other.
CREATE OR REPLACE VIEW {schema}.marker AS
SELECT value
    || '.' || to_hex((extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint)
    || '.' || to_hex((SELECT oid::bigint FROM pg_database WHERE datname = current_database())) AS marker
FROM {schema}.boot;

-- The WAL insert position, stepped back over a page header, where the stream never arrives.
CREATE OR REPLACE FUNCTION {schema}.wal_position() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lsn bigint := pg_current_wal_insert_lsn() - '0/0';
BEGIN
    RETURN lsn - CASE
        WHEN lsn % pg_size_bytes(current_setting('wal_segment_size')) = 40 THEN 40
        WHEN lsn % current_setting('wal_block_size')::integer = 24 THEN 24
        ELSE 0
    END;
END $$;

CREATE OR REPLACE FUNCTION {schema}.token() RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, {schema}, pg_temp AS $$
BEGIN
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RAISE EXCEPTION 'a token cannot cover writes that are not committed yet'
            USING ERRCODE = 'active_sql_transaction', HINT = 'Take the token after COMMIT.';
    END IF;
    RETURN concat_ws('-', 1, coalesce((SELECT m.marker FROM marker m), '0'), to_hex(wal_position()));
END $$;
