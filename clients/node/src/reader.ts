import type { Pool } from "pg";
import { cachedPool } from "./pool/pool.js";
import { Router } from "./pool/router.js";
import { describe } from "./postgres/statement.js";
import { combine, parseToken, type Token, UNCOVERED } from "./protocol/token.js";
import type { Context } from "./read/context.js";
import type { QueryReader } from "./read/query-reader.js";
import { TableReader } from "./read/table-reader.js";
import { type Table, tableOn } from "./table.js";

/** @internal */
export interface Shared {
  readonly context: Context;
  readonly queries: QueryReader;
  readonly tables: Map<string, TableReader>;
  readonly close: (alsoUsersPool: boolean) => Promise<void>;
}

/** The reads of a cache, which may all carry a token. */
export class Reader {
  readonly #shared: Shared;
  readonly #token: Token | undefined;
  readonly #router: Router;
  #pool?: Pool;

  /** @internal */
  constructor(shared: Shared, token?: Token) {
    this.#shared = shared;
    this.#token = token;
    this.#router = new Router(shared.context, shared.queries, token);
  }

  /** `name` is `table` or `schema.table`, with double quotes as in SQL. */
  table<Row = Record<string, unknown>>(name: string): Table<Row> {
    const { tables, context } = this.#shared;
    const reader = tables.get(name) ?? new TableReader(context, name);
    tables.set(name, reader);
    return tableOn(reader, this.#token);
  }

  /** The rows of one `SELECT`, which may not write. */
  async query<Row = Record<string, unknown>>(text: string, values?: readonly unknown[]): Promise<Row[]> {
    if (typeof text !== "string" || !describe(text).isSelect || (values && !Array.isArray(values))) {
      throw new TypeError(
        "query takes one SELECT that writes nothing, and an array of values: send other statements through `pool`",
      );
    }
    return (await this.#router.onPool({ text, values: values as unknown[] }, true)).rows as Row[];
  }

  /** Stands in for a `pg.Pool`. It serves what can be cached, and passes the rest through. Its `end` closes the cache too. */
  get pool(): Pool {
    const { context, close } = this.#shared;
    return (this.#pool ??= cachedPool(context.connections, this.#router, () => close(true)));
  }

  /** Reads that see every commit before `token`. Text that is no token sends them to Postgres. */
  after(token: string | null | undefined): Reader {
    return token ? new Reader(this.#shared, combine(this.#token, parseToken(token) ?? UNCOVERED)) : this;
  }
}
