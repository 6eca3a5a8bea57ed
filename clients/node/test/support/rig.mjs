import pg from "pg";
import { Cache } from "walcache";
import { until } from "./process.mjs";
import { startDaemon, startPostgres, startRedis } from "./servers.mjs";

export const SHOP = `
  create table customers (id int primary key, email text unique, name text);
  create table orders (id int primary key, customer_id int references customers, rank int, note text);
  insert into customers select i, 'c' || i || '@example.com', 'Customer ' || i from generate_series(1, 50) i;
  insert into orders select i, 1 + i % 5, -i from generate_series(1, 50) i;`;

export const SHOP_TABLES = { customers: { lookups: ["email"] }, orders: { lists: ["customer_id"] } };

/** One read of each kind, for the shop. */
export const READS = {
  row: (reader) => reader.table("orders").get(5),
  batch: (reader) => reader.table("orders").getMany([10, 5, 15, 20, 25]),
  lookup: (reader) => reader.table("customers").getBy("email", "c1@example.com"),
  list: (reader) => reader.table("orders").list({ where: { customer_id: 1 }, orderBy: ["rank"], limit: 3, offset: 1 }),
  query: (reader) =>
    reader.query(
      "select name, sum(rank) from orders join customers c on c.id = customer_id where c.id = $1 group by 1",
      [1],
    ),
};

/** Changes the answer of each of `READS`. */
export const CHANGE_ALL = "update orders set rank = rank - 100; update customers set name = name || '!'";

/** A Postgres with `schema`, a Redis and a daemon between them. */
export async function startRig(schema, settings) {
  const [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  await postgres.sql(schema);
  const daemon = await startDaemon({ postgres: postgres.url, redis: redis.url, ...settings });
  const cache = (t, options) => openCache(t, { postgres: postgres.url, redis: redis.url, ...options });
  return { postgres, redis, daemon, sql: postgres.sql, cache };
}

/** A cache that is closed when the test ends. */
export function openCache(t, options) {
  const cache = new Cache(options);
  t.after(() => cache.close());
  return cache;
}

/** A pool of the user's own, which records in `sent` each statement that it sends. */
export function recordingPool(t, url, options) {
  const sent = [];
  class Client extends pg.Client {
    query(config, ...rest) {
      sent.push(config.text ?? config);
      return super.query(config, ...rest);
    }
  }
  const pool = Object.assign(new pg.Pool({ connectionString: url, Client, ...options }), { sent });
  t.after(() => pool.ending || pool.end());
  return pool;
}

/** The answer of `read`, and how it was counted: `hit`, `miss` or a reason, or several with commas between. */
export async function traced(cache, read) {
  const counts = () => {
    const { hits, misses, fallbacks } = cache.stats();
    return { hit: hits, miss: misses, ...fallbacks };
  };
  const before = counts();
  const value = await read(cache);
  const outcome = Object.entries(counts()).flatMap(([name, count]) => (count > before[name] ? [name] : []));
  return { value, outcome: outcome.join() };
}

/** Repeats `read` until it is counted as `outcome` alone, and gives that answer. */
export async function untilCounted(cache, outcome, read) {
  let last;
  await until(
    async () => (last = await traced(cache, read)).outcome === outcome,
    () => `${outcome}, not ${last.outcome}, from ${read}`,
  );
  return last.value;
}

export const untilHit = (cache, read) => untilCounted(cache, "hit", read);

/** Gives `each(read)` for one read of each kind, in turn. */
export async function forEachKind(each) {
  const answers = {};
  for (const [kind, read] of Object.entries(READS)) answers[kind] = await each(read);
  return answers;
}

/** How many times Redis has run a command. */
export async function calls(redis, command) {
  return Number(
    new RegExp(`cmdstat_${command}:calls=(\\d+)`).exec(await redis.command("info", "commandstats"))?.[1] ?? 0,
  );
}
