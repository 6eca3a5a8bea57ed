import assert from "node:assert/strict";
import { Redis } from "ioredis";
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

  /** Commits `change`, and gives a token of it once the daemon has applied it. */
  async function applied(change) {
    await postgres.sql(change);
    const [{ position }] = await postgres.sql("select walcache.position()");
    const [marker, flushed] = position.split(" ");
    const published = async () => (await redis.command("get", "walcache:~position"))?.split(" ")[2] ?? "0";
    await until(async () => BigInt(`0x${await published()}`) >= BigInt(`0x${flushed}`), "the daemon to catch up");
    return `1-${marker}-${flushed}`;
  }

  /** Waits until the daemon has seen all DDL so far. Until then, any read may find a new catalog epoch and miss. */
  async function probed() {
    const [{ position }] = await postgres.sql("select walcache.position()");
    const [insert, [table]] = [position.split(" ")[2], Object.keys(settings.tables)];
    await until(async () => {
      await redis.command("publish", "walcache:~want", JSON.stringify({ probe: insert }));
      const fresh = await redis.command("get", `walcache:~fresh:${table}`);
      return fresh && BigInt(`0x${fresh.split(" ")[3]}`) > BigInt(`0x${insert}`);
    }, "the daemon's probe");
  }

  function freeze(t) {
    t.after(daemon.thaw);
    return daemon.freeze();
  }

  /** A list that grows by each want that is published. */
  async function wants(t) {
    const [listener, heard] = [new Redis(redis.url), []];
    t.after(() => listener.disconnect());
    await listener.on("message", (_, want) => heard.push(want)).subscribe("walcache:~want");
    return heard;
  }
  return { postgres, redis, daemon, sql: postgres.sql, cache, applied, probed, freeze, wants };
}

/** A cache that is closed when the test ends. */
export function openCache(t, options) {
  const cache = new Cache(options);
  t.after(() => cache.close());
  return cache;
}

/**
 * A pool of the user's own, which records in `sent` each statement that it sends.
 * `onceAnswered` holds back the next answer to a statement that matches, until `action` is done.
 */
export function recordingPool(t, url, options) {
  const sent = [];
  let held;
  class Client extends pg.Client {
    query(config, values, callback) {
      const text = config.text ?? config;
      sent.push(text);
      if (!held?.pattern.test(text)) return super.query(config, values, callback);
      const result = super.query(config, values).finally(held.action);
      held = undefined;
      return callback ? void result.then((answer) => callback(null, answer), callback) : result;
    }
  }
  const pool = new pg.Pool({ connectionString: url, Client, idleTimeoutMillis: 0, ...options });
  t.after(() => pool.ending || pool.end());
  return Object.assign(pool, { sent, onceAnswered: (pattern, action) => (held = { pattern, action }) });
}

export async function withClient(pool, use) {
  const client = await pool.connect();
  return use(client).finally(() => client.release());
}

/** Fails unless some hit of `read` outlives `change`, which gives a token. Every answer must be `expected`. */
export async function assertOutlives(cache, read, change, expected) {
  await until(async () => {
    await untilHit(cache, read);
    const reader = cache.after(await change());
    const { value, outcome } = await traced(cache, () => read(reader));
    assert.deepEqual(value, expected);
    return outcome === "hit";
  }, `${read} to outlive a change to other rows`);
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

/** A read through the pool hits, and yet has what another connection has just committed. None of `READS` changes. */
export async function assertExact(cache, postgres) {
  const read = async () => (await cache.pool.query("select rank from orders where id = $1", [2])).rows;
  for (let round = 0; round < 3; round++) {
    await untilHit(cache, read);
    const rows = await postgres.sql("update orders set rank = rank - 1 where id = 2 returning rank");
    assert.deepEqual(await read(), rows);
  }
}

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
