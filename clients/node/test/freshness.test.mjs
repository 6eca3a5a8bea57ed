import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { until } from "./support/process.mjs";
import {
  calls,
  CHANGE_ALL,
  forEachKind,
  openCache,
  READS,
  SHOP,
  SHOP_TABLES,
  startRig,
  traced,
  untilHit,
} from "./support/rig.mjs";
import { startDaemon } from "./support/servers.mjs";

const BOUND_MS = 2000;
// Only the tests that wait for the bound have a short one, since a busy machine can outlast it.
const [rig, brief] = await Promise.all([
  startRig(
    `${SHOP} create table people (id int primary key, name text, secret text); insert into people values (1, 'a', 'hidden');
    create table docs (id int primary key, doc jsonb); insert into docs values (1, '{"tags": ["a"]}');`,
    { tables: { ...SHOP_TABLES, people: { exclude: ["secret"] }, docs: {} } },
  ),
  startRig(SHOP, { max_staleness: `${BOUND_MS}ms`, tables: SHOP_TABLES }),
]);
beforeEach(rig.probed);
const truth = (t, { cache } = rig) => forEachKind((read) => read(cache(t, { redis: null })));

for (const local of [0, 1 << 20]) {
  test(`with the daemon frozen, tokens and the bound hold for every kind of read (local: ${local})`, async (t) => {
    const cache = brief.cache(t, { local });
    const old = await forEachKind((read) => untilHit(cache, read));
    await brief.freeze(t);
    await brief.sql(CHANGE_ALL);
    const committed = performance.now();
    const [token, expected] = [await cache.token(), await truth(t, brief)];
    for (const kind of Object.keys(READS)) assert.notDeepEqual(expected[kind], old[kind]);
    // A read with no token comes first, so that the fresh key is young.
    assert.deepEqual(await forEachKind((read) => read(cache).then(() => read(cache.after(token)))), expected);
    assert.deepEqual(await forEachKind((read) => read(cache.after("no token"))), expected);
    assert.deepEqual(await forEachKind((read) => read(cache.exact())), expected);
    while (performance.now() - committed <= BOUND_MS) await forEachKind((read) => read(cache)).then(() => sleep(5));
    assert.deepEqual(await forEachKind((read) => read(cache)), expected);
    brief.daemon.thaw();
    assert.deepEqual(await forEachKind((read) => untilHit(cache, () => read(cache.after(token)))), expected);
  });
}

/** Stops the clock that the reader ages fresh keys by, until `advance` moves it. */
function stopClock(t) {
  let now = Math.ceil(performance.now()) + 100;
  t.mock.method(performance, "now", () => now);
  return (milliseconds) => (now += milliseconds);
}

test("the process serves every kind of read without Redis, until the fresh key is 10 ms old", async (t) => {
  const cache = rig.cache(t, { local: 1 << 20 });
  const expected = await forEachKind((read) => untilHit(cache, read));
  await rig.freeze(t);
  const advance = stopClock(t);
  await forEachKind((read) => untilHit(cache, read));
  const before = await calls(rig.redis, "mget");
  advance(9);
  assert.deepEqual(await forEachKind((read) => read(cache)), expected);
  assert.equal(await calls(rig.redis, "mget"), before);
  advance(1);
  await READS.row(cache);
  await READS.list(cache);
  assert.equal(await calls(rig.redis, "mget"), before + 1, "one read renews the whole table");
});

test("an entry in the process does not outlive the fresh key that it was read with", async (t) => {
  const cache = rig.cache(t, { local: 1 << 20 });
  await untilHit(cache, READS.row);
  await rig.freeze(t);
  const [key, advance] = ["walcache:~fresh:orders", stopClock(t)];
  const fresh = await rig.redis.command("get", key);
  const redis = new Redis(rig.redis.url);
  t.after(() => redis.disconnect());
  // The last read that Redis answers finds a fresh key with 8 ms or less to live.
  await until(async () => {
    advance(100);
    await redis.set(key, fresh, "PX", 8);
    return (await traced(cache, READS.row)).outcome === "hit";
  });
  const [row] = await rig.sql("update orders set rank = rank + 1 where id = 5 returning *");
  await until(async () => !(await redis.exists(key)));
  advance(8);
  assert.deepEqual(await traced(cache, READS.row), { value: row, outcome: "not_fresh" });
});

test("a change that one read notices ends the table's other entries in the process", async (t) => {
  const cache = rig.cache(t, { local: 1 << 20 });
  await forEachKind((read) => untilHit(cache, read));
  await rig.sql(CHANGE_ALL);
  const [reader, expected] = [cache.after(await cache.token()), await truth(t)];
  await untilHit(cache, () => Promise.all([reader.table("orders").get(1), reader.table("customers").get(2)]));
  stopClock(t);
  await Promise.all([cache.table("orders").get(1), cache.table("customers").get(2)]);
  assert.deepEqual(await forEachKind((read) => read(cache)), expected);
});

test("no caller's change to a result reaches another", async (t) => {
  const cache = rig.cache(t, { local: 1 << 20 });
  const reads = [
    () => cache.table("docs").getMany([1]),
    () => cache.table("docs").list(),
    () => cache.query("select * from docs"),
  ];
  for (const read of reads) await untilHit(cache, read);
  stopClock(t);
  for (const read of [...reads, ...reads, ...reads]) {
    const rows = await read();
    assert.deepEqual(rows, [{ id: 1, doc: { tags: ["a"] } }]);
    rows.pop().doc.tags.push("b");
  }
});

test("the process keeps no more bytes than it was given", async (t) => {
  // A result with a hidden column is kept nowhere else.
  const cache = rig.cache(t, { local: 30_000 });
  const read = (n) => () => cache.query("select secret, repeat($1, 1000) from people", [String(n)]);
  for (let n = 10; n < 30; n++) await untilHit(cache, read(n));
  assert.deepEqual([(await traced(cache, read(29))).outcome, (await traced(cache, read(10))).outcome], ["hit", "miss"]);
});

test("a running reader follows migrations, and an excluded column stays hidden under a new name", async (t) => {
  const cache = rig.cache(t);
  const read = () => cache.table("people").get(1);
  await untilHit(cache, read);
  await rig.sql("alter table people add born date default '2026-01-01'");
  const [expected] = await rig.sql("select id, name, born from people");
  await until(async () => "born" in (await untilHit(cache, read)));
  assert.deepEqual(await untilHit(cache, read), expected);

  const uncached = rig.cache(t, { redis: null }).table("people");
  await uncached.get(1);
  await rig.sql("alter table people rename name to old_name; alter table people rename secret to name");
  assert.deepEqual(await uncached.get(1), { id: 1, born: expected.born });
});

test("with no manifest a table read fails or keeps to the columns that it knew, and statements work", async (t) => {
  await rig.sql("create database late");
  const postgres = rig.postgres.url.replace(/postgres$/, "late");
  const cache = openCache(t, { postgres, redis: rig.redis.url, name: "late" });
  await cache.pool.query(SHOP);
  const expected = await forEachKind((read) => read(openCache(t, { postgres })));
  assert.deepEqual([await cache.token(), await READS.query(cache.after(null))], ["1-0-0", expected.query]);
  for (const read of [READS.row, READS.list]) await assert.rejects(read(cache), /no daemon has set this database up/);
  for (const row of [expected.row, ...expected.batch, ...expected.list]) delete row.note;
  const tables = { ...SHOP_TABLES, orders: { exclude: ["note"] } };
  const daemon = await startDaemon({ postgres, redis: rig.redis.url, name: "late", tables });
  await until(() => READS.row(cache).catch(() => false));
  assert.deepEqual(await forEachKind((read) => untilHit(cache, read)), expected);
  await daemon.stop();

  await cache.pool.query(`update late.manifest set settings = settings || '{"requires": ["more"]}'`);
  const another = () => openCache(t, { postgres, redis: rig.redis.url, name: "late" });
  assert.equal((await traced(another(), READS.row)).outcome, "unmanaged");
  await cache.pool.query("update late.manifest set format = 2");
  await assert.rejects(READS.row(another()), /upgrade/);
  assert.deepEqual(await READS.query(another()), expected.query);

  // As an administrator's script leaves it, before any daemon has started.
  await cache.pool.query(`delete from late.manifest; delete from late.tables;
    create role confined login; grant select (id) on orders to confined`);
  const confined = openCache(t, { postgres: `${postgres}?user=confined`, redis: rig.redis.url, name: "late" });
  assert.deepEqual(await READS.row(confined), { id: 5 });
  await assert.rejects(READS.row(another()), /no daemon has set this database up/);
  await cache.pool.query("drop schema late cascade");
  assert.deepEqual(await forEachKind((read) => read(cache)), expected);
});
