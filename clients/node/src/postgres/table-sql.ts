import { escapeIdentifier, type FieldDef } from "pg";
import { encodeTableName } from "../protocol/keys.js";
import { allowedColumns, cachesEveryColumn, type TableEntry } from "../protocol/manifest.js";
import { type CatalogTable, quoteTable, type Term, type UniqueIndex } from "./catalog.js";
import type { Query } from "./raw.js";

export interface List {
  where: (readonly [column: string, value: string | null])[];
  /** Columns, with `-` in front for descending. */
  orderBy: readonly string[];
  limit: number | null;
  offset: number;
}

/** The table lacks what a read names. */
export class NotInTable extends Error {}

const FOLDS_CASE = /^(?:lower|upper)\(/;

function condition({ expression, type, collation, operatorSchema }: Term, given: string): string {
  const value = collation ? `(${given}::${type} COLLATE ${collation})` : `${given}::${type}`;
  const folding = type === "text" ? FOLDS_CASE.exec(expression)?.[0] : undefined;
  return `(${expression}) OPERATOR(${operatorSchema}.=) ${folding ? `${folding}${value})` : value}`;
}

/** Writes the SQL that reads one table, as the catalog and the manifest had it at one moment. Values are only ever parameters. */
export class TableSql {
  readonly #name: string;
  readonly #allowed: CatalogTable["columns"];
  readonly #selectsAll: boolean;

  constructor(
    private readonly table: CatalogTable,
    tableEntry: TableEntry | undefined,
  ) {
    this.#name = encodeTableName(table);
    // A role that may read nothing should get Postgres's own error.
    const readable = table.columns.filter(({ isReadable }) => isReadable);
    const unlisted = readable.length > 0 ? readable : table.columns;
    this.#allowed = tableEntry ? allowedColumns(tableEntry, table.oid, table.columns) : unlisted;
    this.#selectsAll = tableEntry ? cachesEveryColumn(tableEntry) : unlisted.length === table.columns.length;
  }

  /** With several keys, each row starts with the position of its own, from 1. */
  byKeys(lookup: string | undefined, keys: readonly (readonly string[])[]): Query {
    const { terms, predicate } = this.#index(lookup);
    if (keys.some((key) => key.length !== terms.length)) {
      const expected = terms.map(({ expression }) => expression).join(", ");
      throw new TypeError(`this key of ${this.#name} is (${expected}): give a value for each, several as an array`);
    }
    const matching = (given: (at: number) => string): string => {
      const conditions = terms.map((term, at) => condition(term, given(at))).concat(predicate ? `(${predicate})` : []);
      return `${this.#select()} WHERE ${conditions.join(" AND ")}`;
    };
    // Unpacking an array would double what one key costs Postgres.
    if (keys.length === 1) return { text: matching((at) => `$${at + 1}`), values: keys.flat() };
    const arrays = terms.map((_, at) => `unnest($${at + 1}::text[])`).join(", ");
    const parts = terms.map((_, at) => `p${at}`).join(", ");
    return {
      text:
        `SELECT k.n, r.* FROM ROWS FROM (${arrays}) WITH ORDINALITY k (${parts}, n), ` +
        `LATERAL (${matching((at) => `k.p${at}`)} LIMIT 1) r`,
      values: terms.map((_, at) => keys.map((key) => key[at])),
    };
  }

  list({ where, orderBy, limit, offset }: List): Query {
    const values: unknown[] = [];
    const parameter = (value: unknown): string => `$${values.push(value)}`;
    const conditions = where.map(
      ([name, value]) => `${this.#column(name)} ${value === null ? "IS NULL" : `= ${parameter(value)}`}`,
    );
    const order = orderBy.map((key) => (key[0] === "-" ? `${this.#column(key.slice(1))} DESC` : this.#column(key)));
    order.push(...this.#index(undefined).terms.map(({ expression }) => `t.${expression}`));
    const text = `${this.#select()} WHERE ${conditions.join(" AND ") || "true"} ORDER BY ${order.join(", ")}`;
    const window = limit === null && !offset ? "" : ` LIMIT ${parameter(limit)} OFFSET ${parameter(offset)}`;
    return { text: text + window, values };
  }

  /** False if a name has passed to another column since the catalog was read, which may be an excluded one. */
  describes(fields: readonly FieldDef[]): boolean {
    const isAllowed = ({ tableID, columnID }: FieldDef): boolean =>
      tableID === this.table.oid && this.#allowed.some(({ number }) => number === columnID);
    return this.#selectsAll || fields.every(isAllowed);
  }

  #select(): string {
    const columns = this.#selectsAll
      ? "t.*"
      : this.#allowed.map(({ name }) => `t.${escapeIdentifier(name)}`).join(", ");
    return `SELECT ${columns} FROM ${quoteTable(this.table)} t`;
  }

  #column(name: string): string {
    if (this.#allowed.some((column) => column.name === name)) return `t.${escapeIdentifier(name)}`;
    const allowed = this.#allowed.map((column) => column.name).join(", ");
    throw new NotInTable(`${this.#name} has no column ${JSON.stringify(name)} for a list: choose among ${allowed}`);
  }

  #index(lookup: string | undefined): UniqueIndex {
    const { indexes, columns } = this.table;
    if (lookup === undefined) {
      const primary = indexes.find((index) => index.primary);
      if (!primary) throw new NotInTable(`${this.#name} has no primary key: add one, or read it with a query`);
      return primary;
    }
    const number = columns.find(({ name }) => name === lookup)?.number;
    const isOnColumn = ({ terms: [term, ...others], dependsOn }: UniqueIndex): boolean =>
      others.length === 0 &&
      (term?.column ? term.column === lookup : dependsOn.length > 0 && dependsOn.every((each) => each === number));
    const index = indexes.find(({ name }) => name === lookup) ?? indexes.find(isOnColumn);
    const subject = `the lookup ${JSON.stringify(lookup)} of ${this.#name}`;
    if (!index)
      throw new NotInTable(`${subject} is no unique index, nor a column that has one to itself: name one that is`);
    if (!index.dependsOn.every((number) => this.#allowed.some((column) => column.number === number)))
      throw new NotInTable(`${subject} reads a column that is not cached: cache the column, or use a query`);
    return index;
  }
}
