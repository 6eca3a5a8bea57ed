import type { List } from "./list.js";
import type { TableEntry } from "./manifest.js";

const MAX_WANT_BYTES = 64 * 1024;

function fits(want: string): boolean {
  return Buffer.byteLength(want) <= MAX_WANT_BYTES;
}

function split(table: string, by: string | undefined, keys: readonly (readonly string[])[]): string[] {
  if (keys.length === 0) return [];
  const want = JSON.stringify({ table, by, keys });
  if (fits(want)) return [want];
  if (keys.length === 1) return [];
  const half = keys.length >> 1;
  return [...split(table, by, keys.slice(0, half)), ...split(table, by, keys.slice(half))];
}

function hasSecretKey({ options, shape }: TableEntry): boolean {
  return options.hash_key && shape.columns.some(({ name, cached }) => !cached && shape.primary_key.includes(name));
}

/** The messages that ask for these rows, by their primary key or by the lookup `by`. */
export function rowWants(
  tableEntry: TableEntry,
  by: string | undefined,
  keys: readonly (readonly string[])[],
): string[] {
  if (tableEntry.settings.wants === false || (by === undefined && hasSecretKey(tableEntry))) return [];
  return split(tableEntry.name, by, keys);
}

export function listWants(tableEntry: TableEntry, list: List): string[] {
  const want = JSON.stringify({ table: tableEntry.name, list: { ...list, limit: list.limit ?? undefined } });
  return tableEntry.settings.wants === false ? [] : [want].filter(fits);
}
