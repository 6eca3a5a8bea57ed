import type { Pattern } from "./keys.js";

export const FORMAT = 1;

type ScalarForm = "text" | "number" | "bool" | "timestamp" | "timestamp_tz" | "json" | "opaque";
export type Form = ScalarForm | { array: { element: Form; delimiter: number } };

export interface Column {
  name: string;
  number: number;
  type_oid: number;
  form: Form;
  cached: boolean;
}

export interface Settings {
  prefix: string;
  max_staleness_ms: number;
  wants?: boolean | null;
  sharded?: boolean | null;
  requires?: string[] | null;
}

export interface Definition {
  options: {
    exclude: string[];
    columns: string[] | null;
    hash_key: boolean;
    lookups: string[];
    max_staleness_ms?: number | null;
  };
  shape: { oid: number; columns: Column[]; primary_key: string[]; pattern: Pattern };
  requires?: string[] | null;
}

/** The manifest as its query gives it. */
export interface StoredManifest {
  settings: Settings;
  marker: string | null;
  salt: string | null;
  tables: { name: string; version: string; revision: string; definition: Definition }[] | null;
}

/** One table of the manifest. */
export interface TableEntry extends Definition {
  readonly name: string;
  readonly version: string;
  readonly revision: string;
  readonly marker: string | null;
  /** False if the manifest requires something that this reader does not know. */
  readonly understood: boolean;
}

export interface Manifest extends Omit<StoredManifest, "tables"> {
  readonly tables: ReadonlyMap<string, TableEntry>;
}

/** The table's rows in Redis lack their primary key. */
export const KEYLESS_ROWS = "keyless_rows";

export function parseManifest({ settings, marker, salt, tables }: StoredManifest): Manifest {
  const isKnown = !settings.requires?.length;
  const entries = (tables ?? []).map(({ definition, ...table }): [string, TableEntry] => {
    const understood = isKnown && (definition.requires ?? []).every((name) => name === KEYLESS_ROWS);
    return [table.name, { ...definition, ...table, marker, understood }];
  });
  return { settings, marker, salt: isKnown ? salt : null, tables: new Map(entries) };
}

/** Whether every column that the table has or will have may be read. */
export function cachesEveryColumn({ options, shape }: Definition): boolean {
  return options.columns === null && options.exclude.length === 0 && shape.columns.every((column) => column.cached);
}

/** Which of a table's present columns a table read may select. */
export function allowedColumns<C extends { name: string; number: number }>(
  { options, shape }: Definition,
  oid: number,
  present: readonly C[],
): C[] {
  const listed = options.columns;
  if (listed) return present.filter(({ name }) => listed.includes(name));
  // An excluded column that is missing may be there under a new name.
  const noneMissing = options.exclude.every((excluded) => present.some(({ name }) => name === excluded));
  return present.filter(({ name, number }) => {
    const wasHidden = oid === shape.oid && shape.columns.some((old) => old.number === number && !old.cached);
    const wasCached = shape.columns.some((old) => old.name === name && old.cached);
    return !options.exclude.includes(name) && !wasHidden && (noneMissing || wasCached);
  });
}
