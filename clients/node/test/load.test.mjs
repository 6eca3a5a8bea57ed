// What the reader costs its servers and its process at a bad moment. Each case counts, and none is timed.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { until } from "./support/process.mjs";
import {
  calls,
  READS,
  recordingPool,
  SHOP,
  SHOP_TABLES,
  startRig,
  traced,
  untilCounted,
  untilHit,
} from "./support/rig.mjs";
import { startRelay } from "./support/servers.mjs";

const rig = await startRig(SHOP, { tables: SHOP_TABLES });
const times = (length, call) => Promise.all(Array.from({ length }, (_, n) => call(n)));

function recorded(t, options) {
  const pool = recordingPool(t, rig.postgres.url);
  return { cache: rig.cache(t, { postgres: pool, ...options }), sent: pool.sent };
}

test("200 concurrent misses on one entry send one statement, and each gets rows of its own", async (t) => {
  const { cache, sent } = recorded(t);
  const text = "select * from orders where id = $1";
  await untilHit(cache, () => cache.pool.query(text, [1]));
  sent.length = 0;
  const results = await times(200, async () => (await cache.pool.query(text, [2])).rows[0]);
  assert.deepEqual([sent, new Set(results).size, results[199].id], [[text], 200, 2]);
});

test("so they do for a new statement, if its plan comes in time", async (t) => {
  const { cache, sent } = recorded(t);
  let tries = 0;
  await until(async () => {
    const text = `select id as new_${tries++} from orders where id = 1`;
    await times(200, () => cache.pool.query(text));
    return sent.filter((each) => each === text).length === 1;
  });
});

test("a crawler costs Postgres its own statements, and Redis and the daemon little", async (t) => {
  const [{ cache, sent }, wants] = [recorded(t), await rig.wants(t)];
  const orders = cache.table("orders");
  const crawls = {
    statement: (n) => cache.pool.query("select * from orders where rank = $1", [n]),
    list: (n) => orders.list({ where: { rank: n } }),
    row: (n) => orders.get(1000 + n),
    text: (n) => cache.pool.query(`select id as crawled_${n} from orders where id = 1`),
  };
  for (const [kind, read] of Object.entries(crawls)) {
    await untilHit(cache, () => read(0));
    for (let n = 1; n <= 100; n++) await read(n);
    const stored = async () => (await rig.redis.command("keys", "walcache:~query:*")).length;
    const before = sent.length + wants.length + (await stored());
    for (let n = 101; n <= 500; n++) await read(n);
    const cost = sent.length + wants.length + (await stored()) - before;
    assert.ok(cost >= 400 && cost <= 480, `${kind}: ${cost} statements, wants and entries for 400 reads`);
  }
});

test("a few hits do not pay for a crawler's wants", async (t) => {
  const [cache, wants] = [rig.cache(t), await rig.wants(t)];
  await untilHit(cache, READS.row);
  for (let n = 1; n <= 400; n++) await cache.table("orders").get(n % 20 ? 5000 + n : 5);
  const asked = wants.filter((want) => want.includes('"keys"')).length;
  assert.ok(asked >= 60 && asked <= 85, `${asked} wants`);
});

test("what cannot be cached is not asked for again and again, and costs no more statements", async (t) => {
  const [{ cache, sent }, wants] = [recorded(t), await rig.wants(t)];
  const refused = () => cache.pool.query("select now() from orders where id = 1");
  await untilCounted(cache, "volatile", refused);
  const [mgets, before] = [await calls(rig.redis, "mget"), sent.length + wants.length];
  for (let n = 0; n < 200; n++) await refused();
  assert.ok(sent.length + wants.length - before <= 220 && (await calls(rig.redis, "mget")) - mgets <= 20);
  for (let n = 0; n < 200; n++) assert.equal((await cache.table("orders").get("005")).id, 5);
  const asked = wants.filter((want) => want.includes('"005"')).length;
  assert.ok(asked >= 1 && asked <= 10, `${asked} wants`);
});

test("while Redis holds writes back, reads hit, no connection is renewed and what waits is bounded", async (t) => {
  const cache = rig.cache(t, { local: 0 });
  const large = (n) => cache.query("select repeat('x', 400000) from orders where id = $1", [n]);
  await untilHit(cache, () => large(1));
  await untilHit(cache, READS.row);
  // It would give its own connection up.
  await rig.freeze(t);
  const stored = async () => (await rig.redis.command("keys", "walcache:~query:*")).length;
  const before = [await stored(), await calls(rig.redis, "hello")];
  await rig.redis.command("client", "pause", 20_000, "write");
  try {
    for (let n = 2; n <= 30; n++) {
      assert.deepEqual(
        [(await traced(cache, () => large(n))).outcome, (await traced(cache, READS.row)).outcome],
        ["miss", "hit"],
      );
    }
    assert.equal(await calls(rig.redis, "hello"), before[1]);
  } finally {
    await rig.redis.command("client", "unpause");
  }
  await untilHit(cache, () => large(31));
  assert.ok((await stored()) - before[0] <= 12, "4 MiB of entries waited, and the rest were dropped");
});

test("a Redis that answers, but more slowly than Postgres, is left out until it is quick again", async (t) => {
  let delayMs = 0;
  const port = await startRelay(rig.redis.port, (data, pass) =>
    delayMs ? setTimeout(pass, delayMs, data) : pass(data),
  );
  const cache = rig.cache(t, { redis: `redis://127.0.0.1:${port}`, local: 0 });
  const reads = [READS.row, READS.query];
  for (const read of reads) await untilHit(cache, read);
  delayMs = 200;
  for (const read of reads) await untilCounted(cache, "redis_down", read);
  const before = await calls(rig.redis, "mget");
  for (let n = 0; n < 100; n++) await reads[n % 2](cache);
  assert.ok((await calls(rig.redis, "mget")) - before < 25);
  delayMs = 0;
  for (const read of reads) await untilHit(cache, read);
});

test("new texts, values and keys stop taking memory", async (t) => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const cache = rig.cache(t, { local: 1 << 20 });
  let n = 0;
  const heapAfter = async (batches) => {
    for (let batch = 0; batch < batches; batch++) {
      await times(100, () =>
        Promise.all([
          cache.pool.query(`select id as text_${++n} from orders where id = 1`),
          n % 4 || cache.pool.query("select id from orders where id = $1", [n]),
          cache.table("orders").get(n),
        ]),
      );
    }
    collect();
    return process.memoryUsage().heapUsed;
  };
  const [before, after] = [await heapAfter(70), await heapAfter(50)];
  assert.ok(after - before < 2 << 20, `${after - before} bytes more after 5,000 more texts`);
});
