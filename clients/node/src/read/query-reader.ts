import type { QueryResult } from "pg";
import type { Database } from "../postgres/database.js";
import { runUncached } from "../postgres/inspect.js";
import type { Effects, Statement } from "../postgres/statement.js";
import type { FallbackReason } from "../stats.js";
import { CachedQueries, type Select } from "./cached-queries.js";
import type { Context } from "./context.js";

/** Reads any `SELECT`: through the cache if it can be cached, and otherwise as the driver would. */
export class QueryReader {
  #current?: { database: Database; queries: CachedQueries | undefined };

  constructor(private readonly context: Context) {}

  /** What the statement may do, as far as that is known. */
  effectsOf(text: string, statement: Statement): Effects {
    const finding = statement.isSelect ? this.#current?.queries?.findings.get(text) : undefined;
    return finding?.effects ?? statement.effects;
  }

  async read(select: Select): Promise<QueryResult> {
    const { follower, counters, store } = this.context;
    // If the manifest cannot be read, the statement itself may still work.
    const database = follower.database ?? (await follower.recent(select.source).catch(() => undefined));
    const queries = database && this.#queriesIn(database);
    const finding = queries?.findings.get(select.query.text);
    if (select.statement.reason === "locking") return this.passThrough({ ...select, readOnly: false }, "locking");
    if (database?.session?.keepsSnapshot) return this.passThrough(select, "transaction");
    if (!queries || finding?.reason) return this.passThrough(select, finding?.reason ?? "unmanaged");
    if (!database.manifest?.marker) return this.passThrough(select, "not_fresh");
    if (!finding && !store?.isUp) return this.passThrough(select, "redis_down");

    const { result, why } = await queries.read(select, finding);
    if (why) {
      counters.noHit(why, "a query");
      follower.refresh();
    } else {
      counters.hits++;
    }
    return result;
  }

  passThrough({ query, statement, source, readOnly }: Select, reason: FallbackReason): Promise<QueryResult> {
    this.context.counters.noHit(reason, "a query");
    const effects = this.effectsOf(query.text, statement);
    const result = source.use((connection) => runUncached(connection, query, effects, readOnly));
    if (this.context.store) this.context.follower.refresh();
    return result;
  }

  #queriesIn(database: Database): CachedQueries | undefined {
    if (this.#current?.database !== database) {
      const { store } = this.context;
      const { manifest, session } = database;
      const queries =
        store && manifest && session && new CachedQueries(this.context, store, { ...database, manifest, session });
      this.#current = { database, queries };
    }
    return this.#current.queries;
  }
}
