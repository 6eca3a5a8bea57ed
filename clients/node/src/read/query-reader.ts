import type { QueryResult } from "pg";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { runUncached } from "../postgres/inspect.js";
import type { Effects, Statement } from "../postgres/statement.js";
import type { FallbackReason } from "../stats.js";
import { CachedQueries, type Select } from "./cached-queries.js";
import type { Context } from "./context.js";

/** Reads any `SELECT`: through the cache if it can be cached, and otherwise as the driver would. */
export class QueryReader {
  #current?: { copy: ManifestCopy; queries: CachedQueries | undefined };

  constructor(private readonly context: Context) {}

  /** What the statement may do, as far as that is known. */
  effectsOf(text: string, statement: Statement): Effects {
    const verdict = statement.isSelect ? this.#current?.queries?.verdicts.get(text) : undefined;
    return verdict?.effects ?? statement.effects;
  }

  async read(select: Select): Promise<QueryResult> {
    const { follower, counters, store } = this.context;
    // If the manifest cannot be read, the statement itself may still work.
    const copy = follower.copy ?? (await follower.recent(select.source).catch(() => undefined));
    const queries = copy && this.#queriesIn(copy);
    const verdict = queries?.verdicts.get(select.query.text);
    if (select.statement.reason === "locking") return this.passThrough({ ...select, readOnly: false }, "locking");
    if (copy?.session?.keepsSnapshot) return this.passThrough(select, "transaction");
    if (!queries || verdict?.reason) return this.passThrough(select, verdict?.reason ?? "unmanaged");
    if (!copy.manifest?.marker) return this.passThrough(select, "not_fresh");
    if (!verdict && !store?.isUp) return this.passThrough(select, "redis_down");

    const { result, why } = await queries.read(select, verdict);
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

  #queriesIn(copy: ManifestCopy): CachedQueries | undefined {
    if (this.#current?.copy !== copy) {
      const { store } = this.context;
      const { manifest, session } = copy;
      const queries =
        store && manifest && session && new CachedQueries(this.context, store, { ...copy, manifest, session });
      this.#current = { copy, queries };
    }
    return this.#current.queries;
  }
}
