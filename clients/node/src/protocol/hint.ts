import { digest, short } from "./digest.js";
import { isArrayOf, isString, membersOf } from "./json.js";

/** Names the row that a lookup found, for as long as the row's `columns` hold what they did then. */
export interface Hint {
  row: string;
  columns: string[];
  digest: string;
}

export function parseHint(text: string | null | undefined): Hint | undefined {
  const { format, row, columns, digest } = membersOf(text);
  const isHint = format === 2 && isString(row) && isArrayOf(columns, isString) && isString(digest);
  return isHint ? { row, columns, digest } : undefined;
}

/** `values` is the JSON text of each of the row's columns, which are `names`. */
export function hintHolds(hint: Hint, names: readonly string[], values: readonly string[]): boolean {
  const texts = hint.columns.map((column) => values[names.indexOf(column)]);
  return texts.every(isString) && short(digest(texts)) === hint.digest;
}
