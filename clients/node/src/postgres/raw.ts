import { type FieldDef, type QueryConfig, type QueryResult, Result } from "pg";

export type Parser = (text: string) => unknown;

/** The driver's type parsers, the user's included. */
export interface Types {
  getTypeParser(oid: number, format: "text"): Parser;
}

export type Row = Record<string, unknown>;
export type RawRow = (string | null)[];

/** A result as Postgres sent it. It can be stored and shared, since each caller parses its own copy. */
export interface RawResult {
  fields: FieldDef[];
  rows: RawRow[];
}

export type Query = Omit<QueryConfig<unknown[]>, "types"> & { types?: Types; rowMode?: "array" };

interface ResultBuilder extends QueryResult<Row> {
  addFields(fields: FieldDef[]): void;
  parseRow(row: RawRow): Row;
}

const unparsed: Parser = (text) => text;
const RAW = { rowMode: "array", types: { getTypeParser: () => unparsed } } as const;

/** The same query, giving a `RawResult`. */
export function raw(query: Query): Query {
  return { ...query, ...RAW };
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
