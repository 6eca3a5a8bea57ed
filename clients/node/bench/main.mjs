import { readFileSync } from "node:fs";
import { cpus } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { bigint, integer, numeric, pgTable, text } from "drizzle-orm/pg-core";
import { Redis } from "ioredis";
import pg from "pg";
import { Cache } from "walcache";
import { startRig, untilHit } from "../test/support/rig.mjs";
import { ROOT } from "../test/support/servers.mjs";
import { CALLS_A_SECOND, hitRateOfCacheAside, hitRateOfWalcache, KEYS, TTL_SECONDS } from "./hit-rate.mjs";
import { statementMeasures } from "./statements.mjs";
import { compare } from "./timing.mjs";

const GROUPS = ["rows", "pool", "local", "hit-rate", "misses", "marks", "writes", "exact", "stopped"];
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seconds: { type: "string", default: "2" }, help: { type: "boolean" } },
});
const seconds = Number(values.seconds);
if (values.help || !(seconds > 0) || positionals.some((group) => !GROUPS.includes(group))) {
  console.log(`Usage: make bench-node BENCH="[--seconds FOR_EACH_COMPARISON] [${GROUPS.join("] [")}]"`);
  process.exit(values.help ? 0 : 2);
}

const rig = await startRig(
  `${readFileSync(join(ROOT, "sql/shop.sql"), "utf8")}
  create table products as select id, 'Product ' || id as name, 0 as stock from generate_series(1, ${KEYS}) id;
  alter table products add primary key (id);
  create table visits (id int primary key, n int); insert into visits select id, 0 from generate_series(1, 100) id;
  analyze`,
  { tables: { customers: {}, orders: { lists: ["customer_id"] }, order_lines: {}, products: { ttl: TTL_SECONDS } } },
);
const [redis, pool] = [new Redis(rig.redis.url), new pg.Pool({ connectionString: rig.postgres.url })];
const cleanups = [() => pool.end(), () => redis.disconnect()];
const after = (cleanup) => cleanups.unshift(cleanup);

function open(local = 0) {
  const cache = new Cache({ postgres: rig.postgres.url, redis, local });
  after(() => cache.close());
  return cache;
}

/** Each measure reads these many different keys. */
const HOT = 100;
const idOf = (n) => 4 * (1 + (n % HOT));

async function warm(cache, read) {
  const ids = Array.from({ length: HOT }, (_, n) => n);
  await untilHit(cache, () => Promise.all(ids.map(read)));
}

/** `hitsOf` lists the caches that must serve every one of their reads meanwhile. */
async function report(title, target, [one, other], { hitsOf = [], inFlight } = {}) {
  const others = () => JSON.stringify(hitsOf.map((cache) => ({ ...cache.stats(), hits: 0 })));
  const before = others();
  const { times, ratios } = await compare(one, other, { seconds, inFlight });
  const [low, median, high] = ratios.map((ratio) => ratio.toFixed(2));
  const warning = others() === before ? "" : "  NOT ALL READS WERE HITS";
  console.log(
    `${title}: ${times.map((time) => `${time.toFixed(1)} µs`).join(" / ")} = ${median} (${low} to ${high}), ${target}${warning}`,
  );
}

const MEASURES = {
  ...statementMeasures({ rig, pool, report, seconds, after }),

  async rows() {
    const cache = open();
    const customers = cache.table("customers");
    const calls = [
      (n) => customers.get(idOf(n)),
      async (n) => JSON.parse(await redis.get(`walcache:customers:${idOf(n)}`)),
    ];
    await warm(cache, calls[0]);
    await report("Row hit / GET and JSON.parse", "target at most 1.25", calls, { hitsOf: [cache] });
    await report("The same with 64 in flight", "target at most 1", calls, { hitsOf: [cache], inFlight: 64 });
  },

  async pool() {
    const cache = open(32 << 20);
    const id = (name) => bigint(name, { mode: "number" });
    const customers = pgTable("customers", { id: id("id"), name: text(), email: text() });
    const orders = pgTable("orders", { id: id("id"), customerId: id("customer_id"), status: text() });
    const lines = pgTable("order_lines", {
      orderId: id("order_id"),
      product: text(),
      quantity: integer(),
      price: numeric(),
    });
    const [cached, uncached] = [cache.pool, pool].map((client) => {
      const db = drizzle({ client });
      const joined = () => db.select().from(customers).innerJoin(orders, eq(orders.customerId, customers.id));
      return (n) =>
        joined()
          .innerJoin(lines, eq(lines.orderId, orders.id))
          .where(eq(customers.id, idOf(n)));
    });
    await warm(cache, cached);
    await report("Drizzle, a join of three tables, uncached / cached", "target above 1", [uncached, cached], {
      hitsOf: [cache],
    });
    for (const statement of ["select n from visits where id = $1", "update visits set n = n + 1 where id = $1"]) {
      const calls = [cache.pool, pool].map((on) => (n) => on.query(statement, [1 + (n % 100)]));
      await report(`Passing ${statement.split(" ")[0].toUpperCase()} through / pg alone`, "target at most 1.1", calls);
    }
  },

  async local() {
    const caches = [open(), open(64 << 20)];
    const reads = {
      Row:
        (cache, customers = cache.table("customers")) =>
        (n) =>
          customers.get(idOf(n)),
      List:
        (cache, orders = cache.table("orders")) =>
        (n) =>
          orders.list({ where: { customer_id: idOf(n) }, limit: 20 }),
      Query: (cache) => (n) => cache.query("select count(*) from orders where customer_id = $1", [idOf(n)]),
    };
    for (const [kind, read] of Object.entries(reads)) {
      for (const cache of caches) await warm(cache, read(cache));
      const calls = caches.map((cache) => read(cache));
      await report(`${kind} hit, in Redis / in the process`, "target at least 10", calls, { hitsOf: caches });
    }
  },

  async "hit-rate"() {
    const percent = (rate) => `${(100 * rate).toFixed(1)}%`;
    console.log(
      `Hit rate over five TTLs of ${TTL_SECONDS} s, ${KEYS} keys by Zipf's law, ${CALLS_A_SECOND} calls a second, 1% writes:`,
    );
    console.log(`  hand-written cache-aside: ${percent(await hitRateOfCacheAside(redis, pool))}`);
    console.log(`  walcache: ${percent(await hitRateOfWalcache(open(), pool))}, target no lower`);
  },
};

console.log(
  `Node ${process.version} on ${cpus().length} × ${cpus()[0].model}. Times are medians for a call; ranges are quartiles.`,
);
for (const group of positionals.length > 0 ? positionals : GROUPS) await MEASURES[group]();
for (const cleanup of cleanups) await cleanup();
