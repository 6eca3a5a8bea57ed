import type { QueryResult } from "pg";
import type { Connection } from "../postgres/connections.js";
import type { Query } from "../postgres/raw.js";
import { describe, type Statement } from "../postgres/statement.js";
import type { Token } from "../protocol/token.js";
import type { Context } from "../read/context.js";
import type { QueryReader } from "../read/query-reader.js";
import { wantsPlainResult } from "./call.js";

/** A statement that comes without its text could do anything. */
export function describeAny(text: unknown): Statement {
  return describe(typeof text === "string" ? text : "CALL unknown()");
}

/** Sends each statement to the cache or straight to Postgres. */
export class Router {
  constructor(
    private readonly context: Context,
    private readonly queries: QueryReader,
    private readonly after: Token | undefined,
  ) {}

  onPool(query: Query, readOnly = false): Promise<QueryResult> {
    const { connections } = this.context;
    const statement = describeAny(query.text);
    if (statement.isSelect && connections.areAlike && wantsPlainResult(query)) {
      return this.queries.read({ query, statement, source: connections, after: this.after, readOnly });
    }
    return connections.use((connection) => this.onConnection(connection, query, statement, readOnly));
  }

  onConnection(
    connection: Connection,
    query: Query,
    statement = describeAny(query.text),
    readOnly = false,
  ): Promise<QueryResult> {
    if (statement.isSelect && wantsPlainResult(query)) return this.#select(connection, query, statement, readOnly);
    return connection.run(query, statement.effects);
  }

  async #select(connection: Connection, query: Query, statement: Statement, readOnly: boolean): Promise<QueryResult> {
    const { follower, store } = this.context;
    const usual = follower.copy?.session;
    if (store && usual && connection.needsComparing) await connection.compareWith(usual);
    const select = { query, statement, source: connection, after: this.after, readOnly, types: connection.client };
    return connection.isUsual || !store ? this.queries.read(select) : this.queries.passThrough(select, "transaction");
  }
}
