import type { KeyPart } from "./protocol/key-part.js";
import type { Demand } from "./read/consistency.js";
import type { ListRequest, TableReader } from "./read/table-reader.js";

/** One value, or for a composite key an array in the index's order. */
export type Key = KeyPart | readonly KeyPart[];

type ColumnOf<Row> = Extract<keyof Row, string>;

export interface ListOptions<Row = Record<string, unknown>> {
  /** Each column must equal its value, or be null. */
  where?: { [Column in ColumnOf<Row>]?: KeyPart | null };
  /** Columns, with `-` in front for descending. The primary key comes last. */
  orderBy?: readonly (ColumnOf<Row> | `-${ColumnOf<Row>}`)[];
  limit?: number;
  offset?: number;
}

/** Reads one table. Rows have the values that `pg` gives, and lack the columns that are not cached. */
export interface Table<Row> {
  get(key: Key): Promise<Row | null>;
  /** In the order of `keys`. */
  getMany(keys: readonly Key[]): Promise<(Row | null)[]>;
  /** `lookup` names a unique index, or a column that has one to itself. */
  getBy(lookup: string, key: Key): Promise<Row | null>;
  getManyBy(lookup: string, keys: readonly Key[]): Promise<(Row | null)[]>;
  list(options?: ListOptions<Row>): Promise<Row[]>;
}

function count(name: string, value: number): number {
  if (!Number.isSafeInteger(value) || value < 0)
    throw new RangeError(`a list's ${name} must be a whole number, 0 or more`);
  return value;
}

function listRequest({ where = {}, orderBy = [], limit, offset = 0, ...others }: ListOptions): ListRequest {
  const [unknown] = Object.keys(others);
  if (unknown !== undefined)
    throw new TypeError(`a list has no option ${unknown}: use where, orderBy, limit and offset`);
  if (!Array.isArray(orderBy)) throw new TypeError('a list\'s orderBy must be an array, such as ["-created_at"]');
  return { where, orderBy, limit: limit == null ? null : count("limit", limit), offset: count("offset", offset) };
}

/** @internal */
export function tableOn<Row>(reader: TableReader, demand: Demand): Table<Row> {
  const many = (lookup: string | undefined, keys: readonly Key[]) =>
    reader.rows(lookup, keys, demand) as Promise<(Row | null)[]>;
  const one = (lookup: string | undefined, key: Key) => reader.row(lookup, key, demand) as Promise<Row | null>;
  return {
    get: (key) => one(undefined, key),
    getMany: (keys) => many(undefined, keys),
    getBy: one,
    getManyBy: many,
    list: async (options = {}) => reader.list(listRequest(options), demand) as Promise<Row[]>,
  };
}
