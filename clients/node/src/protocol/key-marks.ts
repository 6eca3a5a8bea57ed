// The read set of a table that a statement reads by its primary key alone, which takes no query.

import { sha256 } from "./digest.js";
import { isString } from "./json.js";
import { type KeyRanges, valueAt, type Values } from "./plan.js";

const MOST_KEYS = 1000;
/** No type, the integers, and text, which is cast or else makes the statement fail. */
const INTEGER_INPUTS = [0, 705, 20, 21, 23, 25, 1043];

function integerAt(values: Values, place = 0): bigint | undefined {
  const [type, text] = valueAt(values, place);
  return INTEGER_INPUTS.includes(type) && isString(text) && /^[+-]?\d{1,19}$/.test(text) ? BigInt(text) : undefined;
}

/** Gives nothing if there are too many keys, or a value is not plainly an integer. */
export function keyMarks({ column, ranges }: KeyRanges, values: Values, salt: string): string[] | undefined {
  const keys: bigint[] = [];
  for (const range of ranges) {
    const [first, last] = [integerAt(values, range[0]), integerAt(values, range[1])];
    if (first === undefined || last === undefined || last - first >= MOST_KEYS - keys.length) return undefined;
    for (let key = first; key <= last; key++) keys.push(key);
  }
  const mark = (name: string, key: bigint): string => sha256(`${salt} ${name} ${key}`).slice(0, 16);
  // An update or a delete leaves the old key under no column's name.
  return [`from:${column}`, ...keys.flatMap((key) => [mark(column, key), mark("", key)])];
}
