import { prepareValue } from "pg/lib/utils.js";
import type { FieldDef } from "pg";
import type { RawResult, RawRow } from "../postgres/raw.js";
import type { Session } from "../postgres/session.js";
import { NAMES_THE_CLOCK } from "../postgres/statement.js";
import { digest, short } from "../protocol/digest.js";
import { isArrayOf, isString, membersOf } from "../protocol/json.js";

/** Names this reader's form of an entry, and must change with it. */
const KIND = "node 1";

/** A parameter as the driver sends it. */
export type Parameter = string | Buffer | null;

export function prepareParameters(values: readonly unknown[] = []): Parameter[] {
  return Array.from(values, (value) => {
    const prepared = prepareValue(value);
    // The caller may reuse its buffer before the statement is sent.
    return Buffer.isBuffer(prepared) ? Buffer.from(prepared) : prepared;
  });
}

export function namesTheClock(parameters: readonly Parameter[]): boolean {
  return parameters.some((parameter) => isString(parameter) && NAMES_THE_CLOCK.test(parameter));
}

export function queryKey(prefix: string, session: Session, text: string, parameters: readonly Parameter[]): string {
  // Postgres reads a buffer in its binary format, so it is never the same as a string.
  const texts = parameters.map((each) =>
    each === null ? null : isString(each) ? `t${each}` : `b${each.toString("hex")}`,
  );
  return `${prefix}:~query:${short(digest([KIND, session.fingerprint, text, ...texts]))}`;
}

export function formatQueryEntry(stamps: string, { fields, rows }: RawResult): string {
  const packed = fields.map((field) => [
    field.name,
    field.tableID,
    field.columnID,
    field.dataTypeID,
    field.dataTypeSize,
    field.dataTypeModifier,
  ]);
  return JSON.stringify({ stamps, fields: packed, rows });
}

type PackedField = [string, number, number, number, number, number];

function isField(value: unknown): value is PackedField {
  return (
    Array.isArray(value) &&
    value.length === 6 &&
    value.every((part, at) => typeof part === (at === 0 ? "string" : "number"))
  );
}

function unpack([name, tableID, columnID, dataTypeID, dataTypeSize, dataTypeModifier]: PackedField): FieldDef {
  return { name, tableID, columnID, dataTypeID, dataTypeSize, dataTypeModifier, format: "text" };
}

export function parseQueryEntry(text: string | null | undefined): { stamps: string; result: RawResult } | undefined {
  const { stamps, fields, rows } = membersOf(text);
  if (!isString(stamps) || !isArrayOf(fields, isField)) return undefined;
  const isRow = (row: unknown): row is RawRow =>
    Array.isArray(row) && row.length === fields.length && row.every((value) => value === null || isString(value));
  return isArrayOf(rows, isRow) ? { stamps, result: { fields: fields.map(unpack), rows } } : undefined;
}
