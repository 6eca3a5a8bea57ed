import { FORMAT, type Manifest, parseManifest, type StoredManifest } from "../protocol/manifest.js";
import type { Connection } from "./connection.js";
import type { Types } from "./raw.js";

export interface ColumnType {
  /** The type that a driver is told, which for a domain is its base. */
  base: number;
  /** The names of the type and of all that it is made of. A composite is `record`. */
  parts: string[];
}

/** What a reader knows of its database. It is replaced whole when any of it changes, and so is all that is derived from it. */
export interface ManifestCopy {
  /** Absent if there is none, or if its `format` is unknown. */
  readonly manifest?: Manifest;
  /** What it hid stays hidden after a teardown. */
  readonly lastKnown?: Manifest;
  /** An administrator's script makes the schema before any daemon writes the manifest. */
  readonly hasSchema: boolean;
  readonly needsUpgrade: boolean;
  /** Changes with the manifest and the boot marker. */
  readonly state: string | null;
  readonly columnTypes: Readonly<Record<number, ColumnType>>;
  readonly types: Types;
}

const IS_STANDBY = "SELECT pg_is_in_recovery() WHERE to_regclass($1) IS NOT NULL";

function stateSql(schema: string, marker: string): string {
  return `SELECT json_build_array(format, md5(concat_ws('/', xmin, ${marker},
    (SELECT string_agg(xmin::text, ' ' ORDER BY name) FROM ${schema}.tables)))) FROM ${schema}.manifest`;
}

function manifestSql(schema: string, marker: string): string {
  return `
    WITH RECURSIVE parts (root, oid, is_base) AS (
      SELECT DISTINCT oid, oid, true
      FROM ${schema}.tables, jsonb_array_elements(definition #> '{shape,columns}') c, CAST(c ->> 'type_oid' AS oid) oid
      UNION
      SELECT root, part, is_base AND t.typtype = 'd' FROM parts JOIN pg_type t USING (oid), LATERAL (
        VALUES (t.typbasetype), (t.typelem)
        UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
      ) p (part) WHERE part <> 0
    )
    SELECT json_build_object('settings', settings, 'marker', ${marker}, 'salt', to_jsonb(m) ->> 'salt',
      'tables', (SELECT json_agg(t) FROM (SELECT name, version::text, xmin::text AS revision, definition FROM ${schema}.tables) t),
      'columnTypes', (SELECT coalesce(json_object_agg(root, t), '{}') FROM (
        SELECT root, max(oid::bigint) FILTER (WHERE is_base AND typtype <> 'd') AS base,
          array_agg(CASE typtype WHEN 'c' THEN 'record' ELSE typname END) AS parts
        FROM parts JOIN pg_type USING (oid) GROUP BY root) t))
    FROM ${schema}.manifest m`;
}

/** Gives `known` itself if nothing has changed. */
export async function readCopy(connection: Connection, schema: string, known?: ManifestCopy): Promise<ManifestCopy> {
  const isStandby = await connection.value(IS_STANDBY, [`${schema}.marker`]);
  const marker = isStandby === "t" ? "NULL" : `(SELECT marker FROM ${schema}.marker)`;
  const state = isStandby && (await connection.value(stateSql(schema, marker)));
  const hasSchema = isStandby !== null;
  if (known?.state === state && known.hasSchema === hasSchema) return known;

  const needsUpgrade = state !== null && (JSON.parse(state) as unknown[])[0] !== FORMAT;
  const json = state === null || needsUpgrade ? null : await connection.value(manifestSql(schema, marker));
  const stored = JSON.parse(json ?? "null") as (StoredManifest & Pick<ManifestCopy, "columnTypes">) | null;
  const manifest = stored ? parseManifest(stored) : undefined;
  return {
    manifest,
    lastKnown: manifest ?? known?.lastKnown,
    hasSchema,
    needsUpgrade,
    state,
    columnTypes: stored?.columnTypes ?? {},
    // A client's parsers include the pool's `types` and what a `connect` listener has set.
    types: known?.types ?? connection.client,
  };
}
