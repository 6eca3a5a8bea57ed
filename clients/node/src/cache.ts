import type { Pool } from "pg";
import { openPool } from "./postgres/connect.js";
import { formatToken } from "./protocol/token.js";
import { Context } from "./read/context.js";
import { QueryReader } from "./read/query-reader.js";
import { Reader, type Shared } from "./reader.js";
import type { RedisClient } from "./redis/client.js";
import { connector } from "./redis/connect.js";
import { Breaker } from "./redis/breaker.js";
import { debug, type Stats } from "./stats.js";
import { parsePostgresUrl } from "./url/postgres.js";
import { parseRedisUrl } from "./url/redis.js";

export interface CacheOptions {
  /** A URL as the daemon takes it, or your own pool. It must lead to the primary. */
  postgres: string | Pool;
  /** A URL as the daemon takes it, or your own ioredis client. With none, every read goes to Postgres. */
  redis?: string | RedisClient | null;
  /** The daemon's `name`, or its `schema` if that is set apart. The default is `walcache`. */
  name?: string;
  /** How many bytes of rows and results to keep in the process. The default is none. */
  local?: number;
}

function poolFor(postgres: CacheOptions["postgres"]): Pool {
  if (typeof postgres === "string" && postgres) return openPool(parsePostgresUrl(postgres, process.env));
  const pool = postgres as Partial<Pool> | undefined;
  if (typeof pool?.totalCount !== "number") throw new TypeError("`postgres` must be a URL or a pg.Pool");
  if ((pool.options as { binary?: boolean }).binary)
    throw new TypeError("the cache holds text: give it a pool without `binary`");
  return pool as Pool;
}

function breakerFor(redis: CacheOptions["redis"]): Breaker | undefined {
  if (!redis) return undefined;
  if (typeof redis === "string") return new Breaker(connector(parseRedisUrl(redis)));
  if (typeof redis.mget !== "function") throw new TypeError("`redis` must be a URL or an ioredis client");
  if (redis.options.keyPrefix)
    throw new TypeError("the daemon names the keys: give the cache a client without `keyPrefix`");
  return new Breaker(redis);
}

function share({ postgres, redis, name = "walcache", local = 0, ...others }: CacheOptions): Shared {
  const [unknown] = Object.keys(others);
  if (unknown !== undefined)
    throw new TypeError(`a cache has no option ${unknown}: use postgres, redis, name and local`);
  if (!Number.isSafeInteger(local) || local < 0) throw new RangeError("`local` must be a whole number of bytes");
  const breaker = breakerFor(redis);
  const pool = poolFor(postgres);
  // With no listener, the loss of an idle connection would end the process.
  const onError = (error: Error): void => debug("Postgres: %s", error.message);
  pool.on("error", onError);
  const context = new Context(pool, breaker, name, local);
  let ending: Promise<void> | undefined;
  const close = async (alsoUsersPool: boolean): Promise<void> => {
    breaker?.close();
    if (pool === postgres && !alsoUsersPool) pool.off("error", onError);
    else await (ending ??= pool.end());
  };
  return { context, queries: new QueryReader(context), tables: new Map(), close };
}

/** Reads Postgres through the cache that a walcache daemon keeps. Make one for the process. It connects at the first read. */
export class Cache extends Reader {
  readonly #shared: Shared;

  constructor(options: CacheOptions) {
    const shared = share(options);
    super(shared);
    this.#shared = shared;
  }

  /** Covers every commit so far. It fits in a cookie, and is needless after `max_staleness`. */
  async token(): Promise<string> {
    return formatToken(await this.#shared.context.takeToken());
  }

  stats(): Stats {
    return this.#shared.context.counters.snapshot();
  }

  /** Closes the connections that the cache opened. A pool or client of your own stays open. */
  close(): Promise<void> {
    return this.#shared.close(false);
  }
}
