import type { Pool, PoolClient } from "pg";
import { inBackground } from "../stats.js";
import { SingleFlight } from "../sharing.js";
import { Connection, type Observer, type Session, type Source } from "./connection.js";

/** The pool, and the session that a statement sent to it would run in: that of the connection which came back last. */
export class Connections implements Source, Observer {
  readonly isHeld = false;
  readonly transaction = "none";
  readonly #byClient = new WeakMap<PoolClient, Connection>();
  readonly #held = new Set<Connection>();
  readonly #questions = new SingleFlight<Session>();
  #last?: { connection: Connection; session: Session | undefined };
  #isUnreachable = false;

  constructor(
    readonly pool: Pool,
    /** Its `connect`, as long as that does nothing but connect. */
    private readonly plainConnect: unknown,
    readonly schema: string,
    readonly committed: Observer["committed"],
  ) {}

  /** Whether each checkout may set the session up anew, so that a read must take a connection to know it. */
  get hasHooks(): boolean {
    const { pool } = this;
    return pool.listenerCount("acquire") + pool.listenerCount("release") > 0 || pool.connect !== this.plainConnect;
  }

  get likelySession(): Session | undefined {
    return this.#last?.session ?? this.#last?.connection.likelySession;
  }

  session(scope: string): Session | Promise<Session> {
    const known = this.#last?.session?.scope === scope ? this.#last.session : undefined;
    if (known && !this.#last?.connection.isLost) return known;
    const ask = async (connection: Connection): Promise<Session> => {
      const session = await connection.session(scope);
      return connection.transaction === "none" ? session : { ...session, refusal: "transaction" };
    };
    const asked = this.#questions.share(scope, Infinity, () => this.use(ask));
    if (!known) return asked;
    // While Postgres is away, hits go on in the session that the pool had last.
    if (!this.#isUnreachable) return asked.catch(() => ((this.#isUnreachable = true), known));
    inBackground("connecting to Postgres", asked);
    return known;
  }

  changed(connection: Connection): void {
    // Someone else uses the pool too.
    if (!this.#held.has(connection)) this.#last = { connection, session: undefined };
  }

  async acquire(): Promise<Connection> {
    const client = await this.pool.connect();
    let connection = this.#byClient.get(client);
    if (!connection) this.#byClient.set(client, (connection = new Connection(client, this)));
    this.#held.add(connection);
    this.#isUnreachable = false;
    return connection;
  }

  release(connection: Connection, destroy?: Error | boolean): void {
    this.#held.delete(connection);
    connection.isLost ||= !!destroy;
    const session = connection.transaction === "none" ? connection.known : undefined;
    if (!connection.isLost) this.#last = { connection, session };
    connection.client.release(destroy || connection.isLost);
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
}
