import { escapeIdentifier } from "pg";
import { FORMAT, type Manifest, parseManifest, type StoredManifest } from "../protocol/manifest.js";
import type { Connection } from "./connections.js";
import type { Types } from "./raw.js";
import { parseSession, type Session, SESSION_SQL } from "./session.js";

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
  readonly needsUpgrade: boolean;
  /** Changes with the manifest and the boot marker. */
  readonly state: string | null;
  /** The tables whose row-level security applies to the reader's role. */
  readonly underPolicy: readonly string[];
  readonly columnTypes: Readonly<Record<number, ColumnType>>;
  /** Absent until a connection with the pool's own settings has been seen. */
  readonly session?: Session;
  readonly types: Types;
}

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
    SELECT json_build_object('settings', settings, 'marker', ${marker},
      'tables', (SELECT json_agg(t) FROM (SELECT name, version::text, xmin::text AS revision, definition FROM ${schema}.tables) t),
      'underPolicy', ARRAY(SELECT name FROM ${schema}.tables WHERE row_security_active((definition #>> '{shape,oid}')::oid)),
      'columnTypes', (SELECT coalesce(json_object_agg(root, t), '{}') FROM (
        SELECT root, max(oid::bigint) FILTER (WHERE is_base AND typtype <> 'd') AS base,
          array_agg(CASE typtype WHEN 'c' THEN 'record' ELSE typname END) AS parts
        FROM parts JOIN pg_type USING (oid) GROUP BY root) t))
    FROM ${schema}.manifest`;
}

/** Gives `known` itself if nothing has changed. */
export async function readManifestCopy(
  connection: Connection,
  name: string,
  known?: ManifestCopy,
): Promise<ManifestCopy> {
  const schema = escapeIdentifier(name);
  const { rows } = await connection.raw({
    text: `SELECT ${SESSION_SQL}, to_regclass($1) IS NOT NULL, pg_is_in_recovery()`,
    values: [`${schema}.marker`],
  });
  const [reported, installed, standby] = rows[0] as [string, string, string];
  const marker = standby === "t" ? "NULL" : `(SELECT marker FROM ${schema}.marker)`;
  const state = installed === "t" ? await connection.value(stateSql(schema, marker)) : null;

  const seen = parseSession(reported);
  const isNews = connection.isUsual && seen.fingerprint !== known?.session?.fingerprint;
  const session = isNews ? seen : known?.session;
  if (known?.state === state && !isNews) return known;

  const needsUpgrade = state !== null && (JSON.parse(state) as unknown[])[0] !== FORMAT;
  const json = state === null || needsUpgrade ? null : await connection.value(manifestSql(schema, marker));
  const stored =
    json === null
      ? undefined
      : (JSON.parse(json) as StoredManifest & Pick<ManifestCopy, "columnTypes" | "underPolicy">);
  return {
    manifest: stored && parseManifest(stored),
    needsUpgrade,
    state,
    underPolicy: stored?.underPolicy ?? [],
    columnTypes: stored?.columnTypes ?? {},
    session,
    // A client's parsers include the pool's `types` and what a `connect` listener has set.
    types: known?.types ?? connection.client,
  };
}
