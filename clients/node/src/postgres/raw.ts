import { type FieldDef, type QueryConfig, type QueryResult, Result } from "pg";
import { prepareValue } from "pg/lib/utils.js";
import type { RawResult } from "../protocol/entry.js";
import type { Parameter } from "../protocol/plan.js";

export type Parser = (text: string) => unknown;

/** The driver's type parsers, the user's included. */
export interface Types {
  getTypeParser(oid: number, format: "text"): Parser;
}

export type Row = Record<string, unknown>;

export type Query = Omit<QueryConfig<unknown[]>, "types"> & {
  types?: Types;
  rowMode?: "array";
  queryMode?: "extended";
};

interface ResultBuilder extends QueryResult<Row> {
  addFields(fields: FieldDef[]): void;
  parseRow(row: RawResult["rows"][number]): Row;
}

const unparsed: Parser = (text) => text;
export const UNPARSED = { getTypeParser: () => unparsed };

/** The same query, giving a `RawResult`. */
export function raw(query: Query): Query {
  return { ...query, rowMode: "array", types: UNPARSED };
}

/** Whether the result is one whole set of rows in text, as an entry holds. */
export function wantsPlainResult(query: Query): boolean {
  const { rows, binary, portal } = query as { rows?: unknown; binary?: unknown; portal?: unknown };
  const hasParsers = !query.types || typeof query.types.getTypeParser === "function";
  return !rows && !binary && !portal && hasParsers && (!query.values || Array.isArray(query.values));
}

export function prepareParameters(values: readonly unknown[] | undefined): Parameter[] {
  return [...(values ?? [])].map((value) => {
    const prepared = prepareValue(value);
    // The caller may reuse its buffer before the statement is sent.
    return Buffer.isBuffer(prepared) ? Buffer.from(prepared) : prepared;
  });
}

/** What the driver would have made of the result. */
export function parseResult({ fields, rows }: RawResult, types: Types, rowMode?: "array"): QueryResult<Row> {
  const result = new (Result as unknown as new (mode: unknown, types: Types) => ResultBuilder)(rowMode, types);
  result.addFields(fields.map((field) => ({ ...field })));
  result.rows = rows.map((row) => result.parseRow(row));
  result.command = "SELECT";
  result.rowCount = rows.length;
  return result;
}

/** The SQLSTATE of an error that Postgres sent. */
export function sqlState(error: unknown): string | undefined {
  const { severity, code } = Object(error) as { severity?: string; code?: string };
  return severity === undefined ? undefined : code;
}
