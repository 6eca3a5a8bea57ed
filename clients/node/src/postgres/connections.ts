import type { Pool, PoolClient, QueryConfig, QueryResult } from "pg";
import { type Query, raw, type RawResult } from "./raw.js";
import { givesSameResults, parseSession, type Session, SESSION_SQL } from "./session.js";
import type { Effects } from "./statement.js";

/** Where a read gets its connection: from the pool, or the one that its caller holds. */
export interface Source {
  /** A caller that holds a connection must never wait for one that waits for the pool. */
  readonly isHeld: boolean;
  use<T>(work: (connection: Connection) => Promise<T>): Promise<T>;
}

type OnCommit = (alteredSchema: boolean) => void;

/** One of the pool's clients, and what the statements sent through it have done to its session. */
export class Connection implements Source {
  readonly isHeld = true;
  isLost = false;
  #settings: "usual" | "unsure" | "changed" = "usual";
  #uncommitted: "nothing" | "rows" | "schema" = "nothing";

  constructor(
    readonly client: PoolClient,
    private readonly onCommit: OnCommit,
  ) {}

  get isIdle(): boolean {
    return this.client.getTransactionStatus() === "I";
  }

  /** Only Postgres can tell whether this connection is still like the others. */
  get needsComparing(): boolean {
    return this.#settings === "unsure" && this.isIdle;
  }

  /** Outside a transaction, and with the settings that the pool gave it. */
  get isUsual(): boolean {
    return this.#settings === "usual" && this.isIdle;
  }

  use<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    return work(this);
  }

  async run(query: Query, effects: Effects): Promise<QueryResult> {
    let failed = true;
    try {
      // The driver copies a config object slowly.
      const isPlain = Object.keys(query).length === 2 && query.text && "values" in query;
      const result = await (isPlain
        ? this.client.query(query.text, query.values)
        : this.client.query(query as QueryConfig));
      failed = false;
      return result;
    } finally {
      this.record(effects, failed);
    }
  }

  /** For a statement with no effects. */
  raw(query: Query): Promise<RawResult> {
    return this.run(raw(query), {});
  }

  /** The first column of the first row. */
  async value(text: string, values?: unknown[]): Promise<string | null> {
    return (await this.raw({ text, values })).rows[0]?.[0] ?? null;
  }

  /** Takes note of a statement that has ended. */
  record({ writes, commits, altersSchema, settings }: Effects, failed: boolean): void {
    if (settings === "changed") this.#settings = "changed";
    else if (settings === "reset" && !failed && this.isIdle) this.#settings = "unsure";
    // An error arrives ahead of the transaction status, which is therefore not to be trusted yet.
    else if ((settings || failed) && this.#settings === "usual") this.#settings = "unsure";

    if (altersSchema) this.#uncommitted = "schema";
    else if (writes && this.#uncommitted === "nothing") this.#uncommitted = "rows";
    if (this.#uncommitted === "nothing") return;
    const ended = this.isIdle && !failed;
    if (ended || failed || commits) this.onCommit(this.#uncommitted === "schema");
    if (ended) this.#uncommitted = "nothing";
  }

  async compareWith(usual: Session): Promise<void> {
    const session = await this.value(`SELECT ${SESSION_SQL}`).catch(() => null);
    if (session) this.#settings = givesSameResults(parseSession(session), usual) ? "usual" : "changed";
  }
}

/** The pool, as a source of connections whose state is known. */
export class Connections implements Source {
  readonly isHeld = false;
  readonly #byClient = new WeakMap<PoolClient, Connection>();
  /** Those that went back to the pool in a transaction, or with other settings. */
  readonly #unusual = new Set<Connection>();

  constructor(
    readonly pool: Pool,
    private readonly onCommit: OnCommit,
  ) {}

  /** Whether a statement gives the same result whichever connection the pool picks. */
  get areAlike(): boolean {
    return this.#unusual.size === 0;
  }

  async acquire(): Promise<Connection> {
    const client = await this.pool.connect();
    const connection = this.#byClient.get(client) ?? this.#adopt(client);
    this.#unusual.delete(connection);
    return connection;
  }

  release(connection: Connection, destroy?: Error | boolean): void {
    if (!destroy && !connection.isLost && !connection.isUsual) this.#unusual.add(connection);
    connection.client.release(destroy);
  }

  /** As `pool.query` does, this drops the connection after an error, unless the error `isHarmless`. */
  async use<T>(work: (connection: Connection) => Promise<T>, isHarmless?: (error: unknown) => boolean): Promise<T> {
    const connection = await this.acquire();
    let destroy = false;
    try {
      return await work(connection);
    } catch (error) {
      destroy = !isHarmless?.(error);
      throw error;
    } finally {
      this.release(connection, destroy);
    }
  }

  #adopt(client: PoolClient): Connection {
    const connection = new Connection(client, this.onCommit);
    this.#byClient.set(client, connection);
    // A lost connection also fails its statements. With no listener, the event would end the process.
    const onLost = (): void => {
      connection.isLost = true;
      this.#unusual.delete(connection);
    };
    client.on("error", onLost).on("end", onLost);
    return connection;
  }
}
