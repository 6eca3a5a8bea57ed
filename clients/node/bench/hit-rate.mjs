import { setTimeout as sleep } from "node:timers/promises";

export const TTL_SECONDS = 2;
export const KEYS = 10_000;
export const CALLS_A_SECOND = 2000;
const WRITE_EVERY = 100;
const TICK_MS = 5;

/** Keys by Zipf's law, the same in every run. */
export function skewedKeys(count, keys = KEYS) {
  let total = 0;
  const upTo = Array.from({ length: keys }, (_, rank) => (total += 1 / (rank + 1)));
  let seed = 1;
  return Array.from({ length: count }, () => {
    seed = (seed * 48271) % 2147483647;
    return 1 + upTo.findIndex((sum) => sum >= (total * seed) / 2147483647);
  });
}

/** Makes the same calls at the same pace for five TTLs, from an empty cache. Gives the share of reads that hit. */
async function hitRate({ read, write, hits }) {
  const keys = skewedKeys(5 * TTL_SECONDS * CALLS_A_SECOND);
  const [began, calls] = [performance.now(), []];
  for (const [n, id] of keys.entries()) {
    if (performance.now() - began < (1000 * n) / CALLS_A_SECOND) await sleep(TICK_MS);
    calls.push(n % WRITE_EVERY === 0 ? write(id) : read(id));
  }
  await Promise.all(calls);
  const rate = hits() / (keys.length - keys.length / WRITE_EVERY);
  await sleep(1000 * TTL_SECONDS);
  return rate;
}

const update = (pool, id) => pool.query("update products set stock = stock + 1 where id = $1", [id]);

/** Writes go through `pool`. */
export function hitRateOfWalcache(cache, pool) {
  const [products, before] = [cache.table("products"), cache.stats().hits];
  return hitRate({
    read: (id) => products.get(id),
    write: (id) => update(pool, id),
    hits: () => cache.stats().hits - before,
  });
}

export function hitRateOfCacheAside(redis, pool) {
  let hits = 0;
  const read = async (id) => {
    if (await redis.get(`aside:${id}`)) return hits++;
    const { rows } = await pool.query("select * from products where id = $1", [id]);
    return redis.set(`aside:${id}`, JSON.stringify(rows[0]), "EX", TTL_SECONDS);
  };
  return hitRate({ read, write: (id) => update(pool, id).then(() => redis.del(`aside:${id}`)), hits: () => hits });
}
