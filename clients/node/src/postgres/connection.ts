import type { PoolClient, QueryConfig, QueryResult } from "pg";
import type { RawResult } from "../protocol/entry.js";
import { debug } from "../stats.js";
import { type Query, raw, sqlState } from "./raw.js";

/** What `session()` said of a connection. */
export interface Session {
  readonly marker: string | null;
  readonly digest: string;
  readonly schemas: readonly string[];
  readonly refusal: "session" | "transaction" | null;
  /** The marker and catalog epoch that had been read before it was asked for. */
  readonly scope: string;
}

/** Where a read gets its connection: from the pool, or the one that its caller holds. */
export interface Source {
  /** A caller that holds a connection must never wait for one that waits for the pool. */
  readonly isHeld: boolean;
  readonly client?: PoolClient;
  /** `closed` if no read can be cached until the transaction ends. */
  readonly transaction: "none" | "open" | "closed";
  /** A late answer, which may be wrong by now. It can only rule a hit out. */
  readonly likelySession: Session | undefined;
  session(scope: string): Session | Promise<Session>;
  use<T>(work: (connection: Connection) => Promise<T>, isHarmless?: (error: unknown) => boolean): Promise<T>;
}

/** `changed` hears of each statement that may have changed the session, and `committed` of each that may have written. */
export type Observer = { schema: string; changed(connection: Connection): void; committed(isDdl: boolean): void };

const LIKELY_FOR_MS = 1000;
const PLAIN_BOUNDARY = /^\s*(?:begin|start|commit|end|rollback)(?: work| transaction)?(?: read only)?[\s;]*$/i;
const WRITE_TAG = /^(?:INSERT|UPDATE|DELETE|MERGE) .*[1-9]/;
/** The command tags of what leaves the catalog alone. A partition's `TRUNCATE` shows only there. */
const ROUTINE_TAG =
  /^(?:SELECT|SHOW|EXPLAIN|INSERT|UPDATE|DELETE|MERGE|COPY|SET|RESET|DISCARD|PREPARE$|DEALLOCATE|DECLARE|FETCH|MOVE|CLOSE|LOCK|LISTEN|UNLISTEN|NOTIFY|BEGIN|START|COMMIT$|ROLLBACK|SAVEPOINT|RELEASE)/;
const UNKNOWN = { marker: null, digest: "", schemas: [], refusal: "session" } as const;

/** One of the pool's clients. It follows Postgres's messages, so it also notices what hooks and cursors send. */
export class Connection implements Source {
  readonly isHeld = true;
  isLost = false;
  /** Absent once anything but a planned read has run. */
  known?: Session;
  #likely?: { session: Session; askedAt: number };
  #asking?: Promise<Session>;
  /** The statement of ours that is under way. */
  #running?: "harmless" | "unplanned";
  #hasColumns = false;
  #since = { changed: false, wrote: false, altered: false, closed: false };

  constructor(
    readonly client: PoolClient,
    private readonly observer: Observer,
  ) {
    // A lost connection also fails its statements. With no listener, the event would end the process.
    for (const event of ["error", "end"] as const) client.on(event as "end", () => (this.isLost = true));
    // Ahead of the driver's listeners, which tell the caller.
    client.connection
      ?.prependListener("rowDescription", () => (this.#hasColumns = true))
      .prependListener("commandComplete", ({ text }: { text: string }) => this.#completed(text))
      .prependListener("errorMessage", () => this.#completed(undefined))
      .prependListener("readyForQuery", ({ status }: { status: string }) => this.#ready(status));
  }

  get transaction(): Source["transaction"] {
    return this.client.getTransactionStatus() === "I" ? "none" : this.#since.closed ? "closed" : "open";
  }

  get likelySession(): Session | undefined {
    const likely = this.#likely;
    return likely && (this.known || performance.now() - likely.askedAt < LIKELY_FOR_MS) ? likely.session : undefined;
  }

  /** False while a statement is under way, such as one that a hook did not wait for. */
  get #isReady(): boolean {
    return (this.client as { readyForQuery?: boolean }).readyForQuery === true;
  }

  session(scope: string): Session | Promise<Session> {
    // pg-native shows no messages, so a change to its session would go unseen.
    if (!this.client.connection) return { ...UNKNOWN, scope };
    if (this.known?.scope === scope && this.#isReady) return this.known;
    return (this.#asking ??= this.#ask(scope).finally(() => (this.#asking = undefined)));
  }

  use<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    return work(this);
  }

  /** A statement `isHarmless` if it neither writes nor changes the session. */
  async run(query: Query, isHarmless = PLAIN_BOUNDARY.test(query.text)): Promise<QueryResult> {
    this.#running = !isHarmless ? "unplanned" : this.#isReady ? "harmless" : undefined;
    try {
      // The driver copies a config object slowly.
      const isPlain = Object.keys(query).length === 2 && query.text && "values" in query;
      return await (isPlain ? this.client.query(query.text, query.values) : this.client.query(query as QueryConfig));
    } finally {
      this.#running = undefined;
    }
  }

  /** For a cursor or the like, whose end only the driver's `drain` tells. */
  submit(start: () => unknown): Promise<void> {
    return new Promise((resolve) => {
      const done = (): void => {
        this.client.off("drain", done).off("end", done).off("error", done);
        resolve((this.#running = undefined));
      };
      this.client.on("drain", done).on("end", done).on("error", done);
      this.#running = "unplanned";
      try {
        start();
      } catch (error) {
        // The driver would wait for its answer for ever. This fails it, since no caller is left to throw to.
        this.client.connection?.stream.destroy(error as Error);
        this.isLost = true;
      }
      if (this.isLost) done();
    });
  }

  /** Runs one statement, for which a write is an error. */
  async runReadOnly(query: Query, begin = "BEGIN READ ONLY"): Promise<QueryResult> {
    if (this.transaction !== "none") return this.run(query);
    await this.run({ text: begin });
    // Nothing outlasts the rollback, not even a setting.
    const rollBack = (): Promise<unknown> => this.run({ text: "ROLLBACK" }).catch(() => (this.isLost = true));
    try {
      return await this.run(query, true).finally(rollBack);
    } catch (error) {
      // Postgres takes a row lock for a write.
      const locksRows = sqlState(error) === "25006" && (error as Error).message.includes("SELECT FOR ");
      if (!locksRows || begin === "BEGIN") throw error;
      return this.runReadOnly(query, "BEGIN");
    }
  }

  /** For a harmless statement. */
  raw(query: Query): Promise<RawResult> {
    return this.run(raw(query), true);
  }

  /** The first column of the first row. */
  async value(text: string, values?: unknown[]): Promise<string | null> {
    return (await this.raw({ text, values })).rows[0]?.[0] ?? null;
  }

  async #ask(scope: string): Promise<Session> {
    const json = await this.value(`SELECT ${this.observer.schema}.session()`).catch((error: Error) => {
      if (this.isLost) throw error;
      debug("asking for the session failed: %s", error.message);
    });
    const session = { ...(json ? (JSON.parse(json) as Session) : UNKNOWN), scope };
    if (session.refusal && this.transaction !== "none") this.#since.closed = this.#since.changed = true;
    else this.#likely = { session, askedAt: performance.now() };
    return (this.known = json ? session : undefined) ?? session;
  }

  /** With no `tag`, the statement has failed. */
  #completed(tag: string | undefined): void {
    const since = this.#since;
    // `CREATE TABLE AS` has the tag of a read.
    since.altered ||= !!tag && (!ROUTINE_TAG.test(tag) || (tag.startsWith("SELECT") && !this.#hasColumns));
    since.wrote ||= this.#running === "unplanned" || since.altered;
    since.closed ||= !tag || WRITE_TAG.test(tag);
    this.#hasColumns = false;
    // The caller hears of an error before the status arrives, and a commit may be followed by more.
    if (since.wrote && (!tag || tag === "COMMIT")) this.observer.committed(since.altered);
    if (this.#running === "harmless") return;
    [since.changed, this.known] = [true, undefined];
    if (tag) this.observer.changed(this);
  }

  #ready(status: string): void {
    const { changed, wrote, altered } = this.#since;
    if (status !== "I") return;
    if (changed) this.known = undefined;
    if (wrote) this.observer.committed(altered);
    this.#since = { changed: false, wrote: false, altered: false, closed: false };
  }
}
