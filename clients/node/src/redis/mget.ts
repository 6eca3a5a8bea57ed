import { atEndOfTick } from "../tick.js";
import type { RedisClient } from "./client.js";
import type { Breaker } from "./breaker.js";

const MAX_KEYS = 2048;

export interface Reply {
  values: (string | null)[];
  /** By `performance.now()`, and only if `timesToLive` was asked for. */
  sentAt: number;
  /** Of each fresh key, by its position in `values`. */
  timesToLive?: Map<number, number>;
}

/** The keys of one bucket that are read in one tick. Adding a key gives its position in the reply. */
export class Mget {
  readonly keys: string[] = [];
  readonly freshKeys = new Map<string, number>();

  /** `reply` gives nothing if Redis fails. */
  constructor(readonly reply: Promise<Reply | undefined>) {}

  addFreshKey(key: string): number {
    let position = this.freshKeys.get(key);
    if (position === undefined) this.freshKeys.set(key, (position = this.keys.push(key) - 1));
    return position;
  }

  add(keys: readonly string[]): number {
    return this.keys.push(...keys) - keys.length;
  }
}

async function withTimesToLive(client: RedisClient, { keys, freshKeys }: Mget): Promise<Reply> {
  const sentAt = performance.now();
  // A user who may not run PTTL still gets hits from Redis.
  const asked = [...freshKeys].map(async ([key, at]) => [at, await client.pttl(key).catch(() => 0)] as const);
  const values = await client.mget(keys);
  return { values, sentAt, timesToLive: new Map(await Promise.all(asked)) };
}

export class MgetBatcher {
  readonly #open = new Map<string, Mget>();

  constructor(
    private readonly breaker: Breaker,
    private readonly asksTimesToLive: boolean,
  ) {}

  /** The `MGET` that will be sent for this bucket when the tick ends. */
  next(tag: string): Mget {
    const open = this.#open.get(tag);
    if (open && open.keys.length < MAX_KEYS) return open;
    const send = (resolve: (reply?: Reply) => void): void => {
      this.#open.delete(tag);
      this.#send(mget, resolve);
    };
    const mget: Mget = new Mget(new Promise((resolve) => atEndOfTick(() => send(resolve))));
    this.#open.set(tag, mget);
    return mget;
  }

  #send(mget: Mget, resolve: (reply?: Reply) => void): void {
    const { client } = this.breaker;
    const key = mget.keys[0] ?? "";
    if (!client) resolve();
    else if (this.asksTimesToLive) this.breaker.receive(client, key, withTimesToLive(client, mget), resolve);
    else
      this.breaker.receive(client, key, client.mget(mget.keys), (values) => resolve(values && { values, sentAt: 0 }));
  }
}
