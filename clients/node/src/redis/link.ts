import { debug } from "../stats.js";
import { Breaker, type Connect } from "./breaker.js";
import type { RedisClient } from "./client.js";

const MAX_UNSENT_BYTES = 4 << 20;
const WRITE_TIMEOUT_MS = 10_000;
/** Below this, a wait says more about the machine than about Redis. */
const SLOW_MS = 10;
const [SAMPLES, SAMPLE_EVERY_MS] = [12, 200];

/** For a command that Redis may refuse, which is no sign that it is down. */
export function ignoreRefusal(error: Error): undefined {
  if (error.name !== "ReplyError") throw error;
  debug("Redis refused a command: %s", error.message);
}

/** Two connections to Redis, since a write that it holds back would hold up every read behind it. */
export class Link {
  readonly #reader?: Breaker;
  readonly #writer?: Breaker;
  readonly #waits = Array<number>(SAMPLES).fill(0);
  #sampledAt = 0;
  #unsentBytes = 0;

  /** A cache may have no Redis at all. */
  constructor(forReads?: Connect | RedisClient, forWrites?: Connect) {
    this.#reader = forReads && new Breaker(forReads);
    this.#writer = forWrites && new Breaker(forWrites, WRITE_TIMEOUT_MS);
  }

  get exists(): boolean {
    return this.#reader !== undefined;
  }

  get isCluster(): boolean {
    return this.#reader?.client?.isCluster ?? false;
  }

  start(probeKey: string): Promise<unknown> {
    return Promise.all([this.#reader?.start(probeKey), this.#writer?.start(probeKey)]);
  }

  /** False if Redis is down, or has lately been slower than Postgres is for this read. `sample` tries it meanwhile. */
  beats(postgresMs: number, sample: () => unknown): boolean {
    if (!this.#reader?.client) return false;
    if (this.#waits.some((wait) => wait < SLOW_MS || wait < postgresMs)) return true;
    if (performance.now() - this.#sampledAt > SAMPLE_EVERY_MS) sample();
    return false;
  }

  async read<T>(key: string, command: (client: RedisClient) => Promise<T>): Promise<T | undefined> {
    // Only idle time counts, or a busy process would blame Redis and turn on Postgres.
    const idleBefore = performance.nodeTiming.idleTime;
    this.#sampledAt = performance.now();
    const reply = await this.#reader?.send(key, command);
    this.#waits.shift();
    this.#waits.push(reply === undefined ? 0 : performance.nodeTiming.idleTime - idleBefore);
    return reply;
  }

  /** Nobody waits for it, and it is dropped while too much is under way. */
  write(key: string, value: string, command: (client: RedisClient) => Promise<unknown>): void {
    if (this.#unsentBytes > MAX_UNSENT_BYTES) return;
    const bytes = Buffer.byteLength(value) + 1024;
    this.#unsentBytes += bytes;
    const sent = this.#writer?.send(key, (client) => command(client).catch(ignoreRefusal));
    void sent?.then(() => (this.#unsentBytes -= bytes));
  }

  relocate(): void {
    for (const breaker of [this.#reader, this.#writer]) breaker?.relocate();
  }

  close(): void {
    for (const breaker of [this.#reader, this.#writer]) breaker?.close();
  }
}
