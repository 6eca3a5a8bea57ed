import { setTimeout as sleep } from "node:timers/promises";
import { debug, inBackground } from "../stats.js";
import type { RedisClient } from "./client.js";
import { Watchdog } from "./watchdog.js";

const ANSWER_TIMEOUT_MS = 500;
const FIRST_CONNECT_WAIT_MS = 1000;
const [FIRST_RETRY_MS, LAST_RETRY_MS] = [50, 2000];
const RELOCATE_INTERVAL_MS = 3000;

export type Connect = (signal: AbortSignal) => Promise<RedisClient>;

/** The connection to Redis, behind a circuit breaker: after one failure it is down until a probe has been answered. */
export class Breaker {
  /** Absent while Redis is down. */
  client?: RedisClient;
  readonly #connect: Connect;
  readonly #ownsClients: boolean;
  readonly #closing = new AbortController();
  readonly #watchdog = new Watchdog();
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
    return (this.#started ??= this.#inTime(attempt(), FIRST_CONNECT_WAIT_MS).catch(() => undefined));
  }

  /** Hands on the answer to what `client` was asked, or nothing if it fails. `key` is on the node that was asked. */
  receive<T>(client: RedisClient, key: string, answer: Promise<T>, onAnswer: (answer?: T) => void): void {
    this.#wait(answer, ANSWER_TIMEOUT_MS, onAnswer, (error) => {
      onAnswer();
      if (client !== this.client) return;
      debug("Redis is down: %s", error.message);
      this.#replace(undefined);
      this.#reconnect(key);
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

  #wait<T>(work: Promise<T>, milliseconds: number, resolve: (value: T) => void, reject: (error: Error) => void): void {
    const giveUp = (): void => reject(new Error("no answer in time"));
    this.#watchdog.watch(giveUp, milliseconds);
    work.then(
      (value) => this.#watchdog.cancel(giveUp) && resolve(value),
      (error: Error) => this.#watchdog.cancel(giveUp) && reject(error),
    );
  }

  #inTime<T>(work: Promise<T>, milliseconds: number): Promise<T> {
    return new Promise((resolve, reject) => this.#wait(work, milliseconds, resolve, reject));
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
      await this.#inTime(client.mget([probeKey]), ANSWER_TIMEOUT_MS);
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
