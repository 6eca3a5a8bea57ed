import { setTimeout as sleep } from "node:timers/promises";
import { debug, inBackground } from "../stats.js";
import type { RedisClient } from "./client.js";

const ANSWER_TIMEOUT_MS = 500;
const FIRST_CONNECT_WAIT_MS = 1000;
const [FIRST_RETRY_MS, LAST_RETRY_MS] = [50, 2000];
const RELOCATE_INTERVAL_MS = 3000;

export type Connect = (signal: AbortSignal) => Promise<RedisClient>;

export function inTime<T>(work: Promise<T>, milliseconds: number): Promise<T> {
  return new Promise((resolve, reject) => {
    // After a stall of the event loop, an answer that has come in meanwhile goes first.
    const timer = setTimeout(() => setImmediate(() => reject(new Error("no answer in time"))), milliseconds).unref();
    void work.then(resolve, reject).then(() => clearTimeout(timer));
  });
}

/** The connection to Redis, behind a circuit breaker: after one failure it is down until a probe has been answered. */
export class Breaker {
  /** Absent while Redis is down. */
  client?: RedisClient;
  readonly #closing = new AbortController();
  #started?: Promise<unknown>;
  #locatedAt = -Infinity;
  #isConnecting = false;
  #probeKey = "";

  constructor(
    private readonly redis: Connect | RedisClient,
    private readonly timeoutMs = ANSWER_TIMEOUT_MS,
  ) {}

  get #ownsClients(): boolean {
    return typeof this.redis === "function";
  }

  /** Waits briefly for the first attempt to connect, which is repeated in the background if it fails. */
  start(probeKey: string): Promise<unknown> {
    this.#probeKey ||= probeKey;
    const attempt = (): Promise<void> => this.#attempt().then((isUp) => (isUp ? undefined : this.#reconnect()));
    return (this.#started ??= inTime(attempt(), FIRST_CONNECT_WAIT_MS).catch(() => undefined));
  }

  /** Gives nothing if Redis fails. It then stays down until the node that has `key` answers again. */
  send<T>(key: string, command: (client: RedisClient) => Promise<T>): Promise<T | undefined> {
    const { client } = this;
    if (!client) return Promise.resolve(undefined);
    return inTime(command(client), this.timeoutMs).catch((error: Error) => {
      if (client !== this.client) return undefined;
      debug("Redis is down: %s", error.message);
      this.#probeKey = key;
      this.#replace(undefined);
      this.#reconnect();
      return undefined;
    });
  }

  /** Looks for the primary again, now and then. One that was demoted or cut off fails no read, but nothing fills it. */
  relocate(): void {
    const isDue = performance.now() - this.#locatedAt > RELOCATE_INTERVAL_MS;
    if (isDue && this.#ownsClients && this.client && !this.#isConnecting) void this.#attempt();
  }

  close(): void {
    this.#closing.abort();
    this.#replace(undefined);
  }

  #reconnect(): void {
    const retry = async (): Promise<void> => {
      for (let pause = FIRST_RETRY_MS; !this.client; pause = Math.min(2 * pause, LAST_RETRY_MS)) {
        await sleep(pause, undefined, { signal: this.#closing.signal, ref: false });
        if (!this.client && !this.#isConnecting) await this.#attempt();
      }
    };
    inBackground("reconnecting", retry());
  }

  async #attempt(): Promise<boolean> {
    let client: RedisClient | undefined;
    this.#isConnecting = true;
    try {
      client = typeof this.redis === "function" ? await this.redis(this.#closing.signal) : this.redis;
      await inTime(client.mget([this.#probeKey]), ANSWER_TIMEOUT_MS);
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
