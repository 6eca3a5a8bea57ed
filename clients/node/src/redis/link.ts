import { setTimeout as sleep } from "node:timers/promises";
import { debug, inBackground } from "../stats.js";
import type { RedisClient } from "./client.js";

const ANSWER_TIMEOUT_MS = 500;
const FIRST_CONNECT_WAIT_MS = 1000;
const [FIRST_RETRY_MS, LAST_RETRY_MS] = [50, 2000];
const RELOCATE_INTERVAL_MS = 3000;

export type Connect = (signal: AbortSignal) => Promise<RedisClient>;

function inTime<T>(answer: Promise<T>, milliseconds: number): Promise<T> {
  return new Promise((resolve, reject) => {
    // After a stall of the event loop, timers run before an answer that has long arrived is read.
    const timer = setTimeout(() => setImmediate(reject, new Error("no answer in time")), milliseconds);
    answer.then(
      (value) => (clearTimeout(timer), resolve(value)),
      (error: Error) => (clearTimeout(timer), reject(error)),
    );
  });
}

/** The connection to Redis, behind a circuit breaker: after one failure it is down until a probe has been answered. */
export class Link {
  /** Absent while Redis is down. */
  client?: RedisClient;
  readonly #connect: Connect;
  readonly #ownsClients: boolean;
  readonly #closing = new AbortController();
  #started?: Promise<unknown>;
  #locatedAt = -Infinity;
  #isConnecting = false;

  constructor(redis: Connect | RedisClient) {
    this.#ownsClients = typeof redis === "function";
    this.#connect = typeof redis === "function" ? redis : () => Promise.resolve(redis);
  }

  /** Waits briefly for the first attempt to connect, which is repeated in the background if it fails. */
  start(probeKey: string): Promise<unknown> {
    const attempt = (): Promise<void> =>
      this.#attempt(probeKey).then((connected) => (connected ? undefined : this.#reconnect(probeKey)));
    return (this.#started ??= inTime(attempt(), FIRST_CONNECT_WAIT_MS).catch(() => undefined));
  }

  /** The answer to what `client` was asked, or nothing if it fails. `key` is on the node that was asked. */
  answer<T>(client: RedisClient, key: string, question: Promise<T>): Promise<T | undefined> {
    return inTime(question, ANSWER_TIMEOUT_MS).catch((error: Error) => {
      if (client !== this.client) return undefined;
      debug("Redis is down: %s", error.message);
      this.#replace(undefined);
      this.#reconnect(key);
      return undefined;
    });
  }

  /** Looks for the primary again, now and then. One that was demoted or cut off fails no read, but nothing fills it. */
  relocate(probeKey: string): void {
    const isDue = performance.now() - this.#locatedAt > RELOCATE_INTERVAL_MS;
    if (isDue && this.#ownsClients && this.client && !this.#isConnecting) void this.#attempt(probeKey);
  }

  close(): void {
    this.#closing.abort();
    this.#replace(undefined);
  }

  #reconnect(probeKey: string): void {
    const retry = async (): Promise<void> => {
      for (let pause = FIRST_RETRY_MS; !this.client; pause = Math.min(2 * pause, LAST_RETRY_MS)) {
        await sleep(pause, undefined, { signal: this.#closing.signal, ref: false });
        if (!this.client && !this.#isConnecting) await this.#attempt(probeKey);
      }
    };
    inBackground("reconnecting", retry());
  }

  async #attempt(probeKey: string): Promise<boolean> {
    let client: RedisClient | undefined;
    this.#isConnecting = true;
    try {
      client = await this.#connect(this.#closing.signal);
      await inTime(client.mget([probeKey]), ANSWER_TIMEOUT_MS);
      this.#closing.signal.throwIfAborted();
      this.#replace(client);
      return true;
    } catch (error) {
      debug("cannot use Redis: %s", (error as Error).message);
      if (this.#ownsClients) client?.disconnect();
      return false;
    } finally {
      this.#isConnecting = false;
      this.#locatedAt = performance.now();
    }
  }

  #replace(client: RedisClient | undefined): void {
    const old = this.client;
    this.client = client;
    if (!old || !this.#ownsClients) return;
    // A client that still works may have reads under way.
    if (client) void sleep(ANSWER_TIMEOUT_MS).then(() => old.disconnect());
    else old.disconnect();
  }
}
