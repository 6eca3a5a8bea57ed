import { LRUCache } from "lru-cache";
import { Pool, type PoolClient } from "pg";
import { openPool } from "./postgres/connect.js";
import { formatToken, parseToken, UNCOVERED } from "./protocol/token.js";
import { makeContext, type Pools } from "./read/context.js";
import { Reader, type Shared } from "./reader.js";
import type { RedisClient } from "./redis/client.js";
import { connector, duplicator } from "./redis/connect.js";
import { Link } from "./redis/link.js";
import { debug, type Miss, type Stats } from "./stats.js";
import { parsePostgresUrl } from "./url/postgres.js";
import { parseRedisUrl } from "./url/redis.js";

export interface CacheOptions {
  /** A URL as the daemon takes it, or your own pool. It must lead to the primary. */
  postgres: string | Pool;
  /** A URL as the daemon takes it, or your own ioredis client. With none, every read goes to Postgres. */
  redis?: string | RedisClient | null;
  /** The daemon's `name`, or its `schema` if that is set apart. The default is `walcache`. */
  name?: string;
  /** How many bytes of rows and results to keep in the process. The default is 32 MiB. */
  local?: number;
  /** For how many milliseconds an exact read may miss a commit made elsewhere. The default is 0. */
  allowStale?: number;
}

const MAX_TABLES = 4096;
/** Its connection is renewed now and then, in case another server has taken over. */
const TOKEN_POOL = { max: 1, min: 0, allowExitOnIdle: true, maxLifetimeSeconds: 60, connectionTimeoutMillis: 2000 };

function poolsFor(postgres: CacheOptions["postgres"]): Pools {
  if (typeof postgres === "string" && postgres) {
    const url = parsePostgresUrl(postgres, process.env);
    const pool = openPool(url);
    return { pool, tokenPool: openPool(url, TOKEN_POOL), plainConnect: Reflect.get(pool, "connect") };
  }
  const pool = postgres as Pool & { Client: Pool["options"]["Client"] };
  if (typeof pool?.totalCount !== "number") throw new TypeError("`postgres` must be a URL or a pg.Pool");
  const { options, Client } = pool;
  if ((options as { binary?: boolean }).binary)
    throw new TypeError("the cache holds text: give it a pool without `binary`");
  // The pool hides its password from a copy.
  const tokenPool = new Pool({ ...options, password: options.password, Client, ...TOKEN_POOL });
  return { pool, tokenPool, plainConnect: Reflect.get(Pool.prototype, "connect") };
}

function linkFor(redis: CacheOptions["redis"]): Link {
  if (!redis) return new Link();
  if (typeof redis === "string") return new Link(connector(parseRedisUrl(redis)), connector(parseRedisUrl(redis)));
  if (typeof redis.mget !== "function") throw new TypeError("`redis` must be a URL or an ioredis client");
  if (redis.options.keyPrefix)
    throw new TypeError("the daemon names the keys: give the cache a client without `keyPrefix`");
  return new Link(redis, duplicator(redis));
}

function share(options: CacheOptions): Shared {
  const { postgres, redis, name = "walcache", local = 32 << 20, allowStale = 0, ...others } = options;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined)
    throw new TypeError(`a cache has no option ${unknown}: use postgres, redis, name, local and allowStale`);
  if (!Number.isSafeInteger(local) || local < 0) throw new RangeError("`local` must be a whole number of bytes");
  if (!Number.isFinite(allowStale) || allowStale < 0) throw new RangeError("`allowStale` must be milliseconds");
  const [pools, link] = [poolsFor(postgres), linkFor(redis)];
  const { pool, tokenPool } = pools;
  // With no listener, the loss of an idle connection would end the process.
  const onError = (error: Error): void => debug("Postgres: %s", error.message);
  // So would that of a new one, in the moment between the pool's handing it over and our having it.
  const onConnect = (client: PoolClient): unknown => client.on("error", onError);
  for (const each of [pool, tokenPool]) each.on("error", onError).on("connect", onConnect);
  const ending: { pool?: Promise<void>; tokenPool?: Promise<void> } = {};
  const close = async (alsoUsersPool: boolean): Promise<void> => {
    link.close();
    if (pool === postgres && !alsoUsersPool) pool.off("error", onError).off("connect", onConnect);
    else ending.pool ??= pool.end();
    await Promise.all([ending.pool, (ending.tokenPool ??= tokenPool.end())]);
  };
  return { ...makeContext(pools, link, name, local, allowStale), tables: new LRUCache({ max: MAX_TABLES }), close };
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
    const { follower, connections } = this.#shared;
    const { manifest } = await follower.recent(connections);
    const text = manifest && (await connections.use((each) => each.value(`SELECT ${connections.schema}.token()`)));
    return formatToken(parseToken(text ?? "") ?? UNCOVERED);
  }

  stats(): Stats {
    return this.#shared.counters.snapshot();
  }

  /** Why Postgres was last sent this statement, with whichever values. */
  lastMiss(text: string): Miss | undefined {
    return this.#shared.statements.of(text)?.lastMiss;
  }

  /** Closes the connections that the cache opened. A pool or client of your own stays open. */
  close(): Promise<void> {
    return this.#shared.close(false);
  }
}
