import type { PoolClient } from "pg";
import { answer } from "../postgres/callbacks.js";
import type { Connection } from "../postgres/connection.js";
import type { Connections } from "../postgres/connections.js";
import { isSubmittable, parseCall, type Send } from "./call.js";
import { standIn } from "./stand-in.js";

/** What `connect()` gives for one connection. It runs statements in the order of the calls, as the driver does. */
export class CachedClient {
  readonly client: PoolClient;
  #isHeld = false;
  #pending = 0;
  #last: Promise<unknown> = Promise.resolve();
  /** A hit prepares nothing, so a later call with the name alone needs the text. */
  readonly #prepared = new Map<string, string>();

  constructor(
    private readonly connection: Connection,
    private readonly connections: Connections,
    private readonly send: Send,
  ) {
    this.client = standIn(connection.client, {
      query: (...call: unknown[]) => this.#query(call),
      release: (destroy?: Error | boolean) => this.#release(destroy),
    });
  }

  handOut(): PoolClient {
    this.#isHeld = true;
    return this.client;
  }

  #query(call: unknown[]): unknown {
    if (isSubmittable(call[0])) {
      void this.#inTurn(() => this.connection.submit(() => this.#driver(call)));
      return call[0];
    }
    const parsed = parseCall(call);
    if (!parsed) return this.#driver(call);
    const { query, callback } = parsed;
    if (query.name) this.#prepared.set(query.name, (query.text ??= this.#prepared.get(query.name) as string));
    const result = this.#inTurn(() => this.send(this.connection, query));
    return answer(result, callback);
  }

  #driver(call: unknown[]): unknown {
    return (this.connection.client.query as (...call: unknown[]) => unknown)(...call);
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#pending++ === 0 ? work() : this.#last.then(work);
    const done = (): unknown => this.#pending--;
    this.#last = result.then(done, done);
    // A promise of its own, so that a failure that the caller ignores is still reported.
    return result.then();
  }

  #release(destroy?: Error | boolean): void {
    if (!this.#isHeld) throw new Error("Release called on client which has already been released to the pool.");
    this.#isHeld = false;
    if (destroy || this.#pending === 0) this.connections.release(this.connection, destroy);
    else void this.#last.then(() => this.connections.release(this.connection));
  }
}
