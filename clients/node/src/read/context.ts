import { escapeIdentifier, type Pool } from "pg";
import { Connections } from "../postgres/connections.js";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { combine, parseToken, type Token, UNCOVERED } from "../protocol/token.js";
import type { Breaker } from "../redis/breaker.js";
import { Counters } from "../stats.js";
import { Follower } from "./follower.js";
import { OwnWrites } from "./own-writes.js";
import { Store } from "./store.js";

/** What all the reads of one cache share. */
export class Context {
  readonly counters = new Counters();
  readonly connections: Connections;
  readonly follower: Follower;
  /** Absent if the cache was given no Redis. */
  readonly store?: Store;
  readonly schema: string;
  readonly #ownWrites = new OwnWrites(() => this.takeToken());

  constructor(pool: Pool, breaker: Breaker | undefined, name: string, localBytes: number) {
    this.schema = escapeIdentifier(name);
    this.connections = new Connections(pool, (alteredSchema) => {
      this.#ownWrites.committed(alteredSchema);
      if (alteredSchema) this.follower.schemaAltered();
    });
    this.follower = new Follower(this.connections, name, breaker);
    this.store = breaker && new Store(breaker, localBytes, () => this.follower.refresh(true));
  }

  /** The token of a read that begins now: its caller's, and one for this process's own writes. */
  tokenFor({ manifest }: ManifestCopy, callers: Token | undefined): Token | undefined {
    return manifest && this.store
      ? combine(callers, this.#ownWrites.token(manifest.settings.max_staleness_ms))
      : UNCOVERED;
  }

  async takeToken(): Promise<Token> {
    if (!(await this.follower.recent(this.connections)).manifest) return UNCOVERED;
    const text = await this.connections.use((connection) => connection.value(`SELECT ${this.schema}.token()`));
    return parseToken(text ?? "") ?? UNCOVERED;
  }
}
