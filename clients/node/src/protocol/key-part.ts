import { isDate } from "node:util/types";
import { prepareValue } from "pg/lib/utils.js";

/** A value in a key or a condition. Give any other type as the string that the row's JSON has for it. */
export type KeyPart = string | number | bigint | boolean | Date | Uint8Array;

const MAX_KEY_BYTES = 32 * 1024;
const [DATE, TIMESTAMP, TIMESTAMPTZ] = [1082, 1114, 1184];

/** Starts from what `pg` would send, so that the text names the row that `pg` would find. */
function dateText(date: Date, typeOid: number | undefined): string {
  const sent = prepareValue(date) as string;
  if (!/^\d{4}-.*\d$/.test(sent)) return sent;
  const withoutZeros = (time: string): string => time.slice(0, 23).replace(/\.?0*$/, "");
  if (typeOid === DATE) return sent.slice(0, 10);
  if (typeOid === TIMESTAMP) return withoutZeros(sent);
  const utc = new Date(sent).toISOString();
  return typeOid === TIMESTAMPTZ && /^(?!0000)\d/.test(utc) ? `${withoutZeros(utc)}+00:00` : sent;
}

/** The value as it stands in a key, which Postgres accepts too. Only a `Date` needs the column's type. */
export function keyText(value: unknown, typeOid?: number): string {
  if (typeof value === "string") return value;
  if (typeof value === "number" && Number.isInteger(value) && !Number.isSafeInteger(value)) {
    throw new RangeError("a number beyond 2^53 may have been rounded: give it as a string or a bigint");
  }
  if (typeof value === "number" || typeof value === "bigint" || typeof value === "boolean") return String(value);
  if (value instanceof Uint8Array) return `\\x${Buffer.from(value).toString("hex")}`;
  if (isDate(value) && !Number.isNaN(value.getTime())) return dateText(value, typeOid);
  const given = value === null ? "null" : typeof value;
  throw new TypeError(
    `a key or condition must be a string, number, bigint, boolean, valid Date or Buffer, not ${given}`,
  );
}

export function checkKeySize(parts: readonly string[]): void {
  // A UTF-16 unit takes three bytes at most, which spares most keys the count.
  if (parts.reduce((sum, part) => sum + part.length, 0) * 3 <= MAX_KEY_BYTES) return;
  if (Buffer.byteLength(parts.join("")) > MAX_KEY_BYTES) throw new RangeError("a key may have 32 KiB at most");
}
