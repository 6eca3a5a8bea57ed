// What plans, read sets and exact reads cost and gain. Each figure stands beside its baseline from the same run.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { Cache } from "walcache";
import { assertOutlives, calls, recordingPool, untilCounted, untilHit } from "../test/support/rig.mjs";
import { skewedKeys } from "./hit-rate.mjs";

const JOIN = `select name, status, product, quantity from customers c
  join orders o on o.customer_id = c.id join order_lines l on l.order_id = o.id where c.id = $1`;
/** In the sample shop, order `n` is customer `4 * n`'s. */
const WRITE = "update order_lines set quantity = quantity + 1 where order_id = $1 and line = 1";
const [HOT, CUSTOMERS, OTHER_ORDER] = [50, 200, 4000];
const [REQUESTS, COMMITS_A_SECOND, READERS] = [2000, 200, 32];

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const readsOf = ({ hits, misses, fallbacks }) => Object.values(fallbacks).reduce((sum, n) => sum + n, hits + misses);

/** The share of reads that hit during `work`. */
async function hitRate(cache, work) {
  const before = cache.stats();
  await work();
  return (cache.stats().hits - before.hits) / (readsOf(cache.stats()) - readsOf(before));
}

/** Reads in `callers` loops for that long, and gives the number of reads. */
async function loop(seconds, callers, read) {
  let reads = 0;
  const end = performance.now() + 1000 * seconds;
  const caller = async () => {
    while (performance.now() < end) await read(reads++);
  };
  await Promise.all(Array.from({ length: callers }, caller));
  return reads;
}

export function statementMeasures({ rig, pool, report, seconds, after }) {
  function open(options) {
    const cache = new Cache({ postgres: rig.postgres.url, redis: rig.redis.url, ...options });
    after(() => cache.close());
    return cache;
  }
  const join = (on) => (n) => on.query(JOIN, [4 * (1 + (n % HOT))]);
  const changeOthers = () => rig.applied(WRITE.replace("$1", OTHER_ORDER));

  /** Until `read` hits for each hot key, with entries that have read sets. */
  async function warm(cache, read) {
    await assertOutlives(cache, (reader) => reader.query(JOIN, [0]), changeOthers, []);
    await untilHit(cache, () => Promise.all(Array.from({ length: HOT }, (_, n) => read(n))));
  }

  /** Microseconds of CPU that all of Postgres's processes but `except` take during `work`. It needs Linux. */
  async function postgresCpu(except, work) {
    const sample = async () => {
      const rows = await rig.sql("select pid from pg_stat_activity where pid <> $1", [except]);
      return new Map(rows.map(({ pid }) => [pid, parseInt(readFileSync(`/proc/${pid}/schedstat`, "utf8")) / 1000]));
    };
    const before = await sample();
    await work();
    return [...(await sample())].reduce((sum, [pid, time]) => sum + time - (before.get(pid) ?? 0), 0);
  }

  return {
    async misses() {
      const recorded = recordingPool({ after }, rig.postgres.url);
      const cache = open({ postgres: recorded });
      const text = "select * from customers where id = $1 and $2::int > 0";
      await untilHit(cache, () => cache.pool.query(text, [1, 1]));
      recorded.sent.length = 0;
      for (let id = 2; id < 52; id++) await cache.pool.query(text, [id, 1]);
      console.log(`Statements sent for a miss: ${(recorded.sent.length / 50).toFixed(2)}, target 1`);

      let unique = 1;
      const crawler = open();
      const crawls = [crawler.pool, pool].map((on) => (n) => on.query(text, [1 + (n % 1000), ++unique]));
      await untilCounted(crawler, "backed_off", () => Promise.all([crawls[0](0), crawls[0](1), crawls[0](2)]));
      await report("A read that has backed off / pg alone", "target at most 1.1", crawls);
    },

    async marks() {
      // With nothing kept in the process, an entry's stamps stay as they were stored.
      const cache = open({ local: 0 });
      const [checked, unchecked] = [JOIN, `${JOIN} and true`].map(
        (text) => (n) => cache.query(text, [4 * (1 + (n % HOT))]),
      );
      // In a burst of first reads, most entries get their marks only once they have been outdated.
      for (let round = 0; round < 2; round++) {
        await warm(cache, checked);
        await changeOthers();
      }
      await untilHit(cache, () => Promise.all(Array.from({ length: HOT }, (_, n) => unchecked(n))));
      for (const [read, expected] of [
        [checked, 1],
        [unchecked, 0],
      ]) {
        const before = await calls(rig.redis, "zmscore");
        await read(0);
        if ((await calls(rig.redis, "zmscore")) - before !== expected) throw new Error("the entries are not as meant");
      }
      await report("A hit in Redis with its marks checked / without", "target at most 2", [checked, unchecked], {
        hitsOf: [cache],
      });
    },

    async writes() {
      console.log(
        `Hit rate of a join through the pool, ${CUSTOMERS} customers by Zipf's law, the second half of ${REQUESTS} requests:`,
      );
      for (const every of [Infinity, 100, 20, 10, 5]) {
        const [cache, text] = [open(), JOIN.replace("name", `name as name_${every}`)];
        const [perfect, whole, would] = [new Set(), new Set(), { perfect: 0, whole: 0, reads: 0 }];
        const requests = skewedKeys(REQUESTS, CUSTOMERS);
        const run = async (from) => {
          Object.assign(would, { perfect: 0, whole: 0, reads: 0 });
          for (const [n, order] of requests.slice(from, from + REQUESTS / 2).entries()) {
            if (n % every === every - 1) {
              await cache.pool.query(WRITE, [order]);
              perfect.delete(order);
              whole.clear();
              continue;
            }
            await cache.pool.query(text, [4 * order]);
            would.reads++;
            would.perfect += perfect.has(order);
            would.whole += whole.has(order);
            for (const each of [perfect, whole]) each.add(order);
          }
        };
        await run(0);
        const rate = await hitRate(cache, () => run(REQUESTS / 2));
        const [low, high] = [would.whole, would.perfect].map((hits) => percent(hits / would.reads));
        console.log(
          `  ${percent(1 / every)} writes: ${percent(rate)}; whole tables would give ${low}, perfect invalidation ${high}`,
        );
        await cache.close();
      }
    },

    async exact() {
      const [exact, lenient] = [open(), open({ allowStale: 1000 })];
      for (const cache of [exact, lenient]) await warm(cache, join(cache.pool));
      const writer = new pg.Client(rig.postgres.url);
      await writer.connect();
      let [isWriting, commits] = [true, 0];
      const began = performance.now();
      const writing = (async () => {
        for (; isWriting; commits++) {
          await sleep(Math.max(0, began + (1000 * commits) / COMMITS_A_SECOND - performance.now()));
          await writer.query(WRITE, [OTHER_ORDER + (commits % 500)]);
        }
      })();
      for (const callers of [1, READERS]) {
        const rates = [];
        for (const cache of [exact, lenient])
          rates.push(await hitRate(cache, () => loop(seconds / 2, callers, join(cache.pool))));
        const ratio = (rates[0] / rates[1]).toFixed(2);
        console.log(
          `Hit rate with ${callers} reading, exact / allowStale: ${rates.map(percent).join(" / ")} = ${ratio}, target at least 0.9`,
        );
      }
      const costs = [];
      for (const read of [
        join(exact.pool),
        (n) => pool.query("select * from customers where id = $1", [1 + (n % HOT)]),
      ]) {
        let reads;
        await loop(0.3, READERS, read);
        costs.push(
          (await postgresCpu(writer.processID, async () => (reads = await loop(seconds, READERS, read)))) / reads,
        );
      }
      const times = costs.map((cost) => `${cost.toFixed(1)} µs`).join(" / ");
      console.log(
        `Postgres's CPU with ${READERS} reading, an exact read / one by primary key: ${times} = ${(costs[0] / costs[1]).toFixed(2)}, target at most 0.1`,
      );
      isWriting = false;
      await writing.finally(() => writer.end());
      console.log(
        `  meanwhile ${Math.round((1000 * commits) / (performance.now() - began))} commits a second changed other rows`,
      );
    },

    async stopped() {
      const cache = open();
      const reads = [cache.pool, pool].map(
        (on) => (n) => on.query("select * from customers where id = $1", [1 + (n % HOT)]),
      );
      await untilHit(cache, () => Promise.all(Array.from({ length: HOT }, (_, n) => reads[0](n))));
      await rig.daemon.freeze();
      await pool.query(WRITE, [OTHER_ORDER]);
      await report("A read by primary key with the daemon stopped / pg alone", "target at most 1.5", reads);
      await rig.redis.command("del", "walcache:~position", "walcache:~fresh:customers");
      await report("The same once its keys have run out", "target at most 1.5", reads);
      rig.daemon.thaw();
    },
  };
}
