// Compiled against the installed package, and never run.

import { Cluster, Redis } from "ioredis";
import pg from "pg";
import { Cache, type Reader } from "walcache";

interface Order {
  id: string;
  placed_at: Date;
}

const cache = new Cache({
  postgres: new pg.Pool(),
  redis: Math.random() ? new Redis() : new Cluster([]),
  local: 1 << 20,
  allowStale: 500,
});
const reader: Reader = cache.after(await cache.token()).exact();
const orders = reader.table<Order>("orders");

export const pool: pg.Pool = reader.pool;
export const one: Order | null = await orders.get([1n, "a"]);
export const some: Order[] = await orders.list({ where: { id: 1, placed_at: null }, orderBy: ["-placed_at"] });
export const counts: { n: string }[] = await cache.query<{ n: string }>("select 1", [1]);
export const reason: string | undefined = cache.lastMiss("select 1")?.reason;
export const fallbacks: number = cache.stats().fallbacks.redis_down;

// @ts-expect-error -- the row may not exist
export const certain: Order = await orders.get(1);
// @ts-expect-error -- no such column
await orders.list({ orderBy: ["-placed"] });
