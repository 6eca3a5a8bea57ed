import type { Pool } from "pg";
import type { Send } from "./pool/call.js";
import { cachedPool } from "./pool/pool.js";
import { combine, parseToken, UNCOVERED } from "./protocol/token.js";
import type { Demand } from "./read/consistency.js";
import type { Context } from "./read/context.js";
import { send } from "./read/statement-read.js";
import { TableReader } from "./read/table-reader.js";
import { type Table, tableOn } from "./table.js";

/** @internal */
export interface Shared extends Context {
  readonly tables: { get(name: string): TableReader | undefined; set(name: string, reader: TableReader): unknown };
  readonly close: (alsoUsersPool: boolean) => Promise<void>;
}

/** The reads of a cache, which may all carry a token or be exact. */
export class Reader {
  readonly #shared: Shared;
  readonly #demand: Demand;
  #pool?: Pool;

  /** @internal */
  constructor(shared: Shared, demand: Demand = { isExact: false }) {
    this.#shared = shared;
    this.#demand = demand;
  }

  /** `name` is `table` or `schema.table`, with double quotes as in SQL. */
  table<Row = Record<string, unknown>>(name: string): Table<Row> {
    const { tables } = this.#shared;
    const reader = tables.get(name) ?? new TableReader(this.#shared, name);
    tables.set(name, reader);
    return tableOn(reader, this.#demand);
  }

  /** The rows of one `SELECT`, which may not write. */
  async query<Row = Record<string, unknown>>(text: string, values?: readonly unknown[]): Promise<Row[]> {
    if (!this.#shared.statements.of(text) || (values && !Array.isArray(values)))
      throw new TypeError("query takes one SELECT and an array of values: send other statements through `pool`");
    // In the extended protocol, Postgres refuses a second statement.
    const query = { text, values: values as unknown[], queryMode: "extended" } as const;
    return (await send(this.#shared, this.#shared.connections, query, this.#demand, "query")).rows as Row[];
  }

  /** Stands in for a `pg.Pool`. Its reads are exact, and it passes the rest through. Its `end` closes the cache too. */
  get pool(): Pool {
    const [shared, demand] = [this.#shared, { ...this.#demand, isExact: true }];
    const sendExact: Send = (source, query) => send(shared, source, query, demand, "pool");
    return (this.#pool ??= cachedPool(shared.connections, sendExact, () => shared.close(true)));
  }

  /** Reads that see every commit before `token`. Text that is no token sends them to Postgres. */
  after(token: string | null | undefined): Reader {
    const after = token && combine(this.#demand.after, parseToken(token) ?? UNCOVERED);
    return after ? new Reader(this.#shared, { ...this.#demand, after }) : this;
  }

  /** Reads that see every commit that finished before they began, as those of `pool` do. */
  exact(): Reader {
    return new Reader(this.#shared, { ...this.#demand, isExact: true });
  }
}
