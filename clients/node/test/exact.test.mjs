// Each case freezes the daemon where a stale answer would otherwise depend on losing a race with it.

import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { settled, until } from "./support/process.mjs";
import { recordingPool, startRig, traced, untilCounted, untilHit } from "./support/rig.mjs";

const rig = await startRig(
  `create table counters (id int primary key, n int); insert into counters values (1, 0), (2, 0);
  create view shown as select id, n from counters;
  create table events (id int primary key) partition by range (id);
  create table all_events partition of events default; insert into events values (1);
  create role app login; create role hasty login; grant all on counters to app, hasty;`,
  { tables: { counters: {}, events: {} } },
);
beforeEach(rig.probed);

const BUMP = "update counters set n = n + 1 where id = 1 returning n";
const count = async (pool) => (await pool.query("select n from counters where id = $1", [1])).rows[0].n;
const bump = async (pool = rig.postgres.pool) => (await pool.query(BUMP)).rows[0].n;
const questions = (pool) => pool.sent.filter((text) => text.includes("position")).length;

async function warm(t, options, url = rig.postgres.url) {
  const pool = recordingPool(t, url);
  const cache = rig.cache(t, { postgres: pool, ...options });
  await untilHit(cache, () => count(cache.pool));
  pool.sent.length = 0;
  return { cache, pool };
}

test("a read has the commit that another connection has just made", async (t) => {
  const { cache } = await warm(t);
  const reads = [() => count(cache.pool), async () => (await cache.exact().table("counters").get(1)).n];
  for (let round = 0; round < 40; round++) {
    await untilHit(cache, reads[round % 2]);
    const n = await bump();
    assert.equal(await reads[round % 2](), n);
  }
});

test("so it has after a quiet time, in which the question is a cheaper one", async (t) => {
  const { cache, pool } = await warm(t);
  await until(async () => (await count(cache.pool), pool.sent.at(-1).includes("pg_current_snapshot")));
  await rig.freeze(t);
  const n = await bump();
  assert.equal(await count(cache.pool), n);
});

test("so it has with a role that does not wait for its commits to be flushed", async (t) => {
  await rig.sql("alter role hasty set synchronous_commit = off");
  t.after(() => rig.sql("alter role hasty reset all"));
  const writer = recordingPool(t, rig.postgres.url.replace("postgres@", "hasty@"));
  const { cache } = await warm(t);
  await rig.freeze(t);
  const n = await bump(writer);
  assert.equal(await count(cache.pool), n);
});

test("a read never uses the answer to a question that was sent before it arrived", async (t) => {
  const { cache, pool } = await warm(t);
  await rig.freeze(t);
  let n, late;
  pool.onceAnswered(/position/, async () => {
    n = await bump();
    late = count(cache.pool);
    // By the time of this answer, the late read waits for a token.
    await cache.query("select n from counters where id = 2");
  });
  await count(cache.pool);
  assert.equal(await late, n);
});

test("a miss that began before a commit is not shared with a read after it", async (t) => {
  const { cache, pool } = await warm(t);
  await rig.applied(BUMP);
  await rig.freeze(t);
  let n, late;
  pool.onceAnswered(/select n from counters/, async () => {
    n = await bump();
    late = count(cache.pool);
    await cache.query("select n from counters where id = 2");
  });
  await count(cache.pool);
  assert.equal(await late, n);
});

test("a transaction never waits for another's miss, which may be waiting for its lock", async (t) => {
  const { cache, pool } = await warm(t);
  const text = "select n from counters where id = $1";
  let other;
  const client = await cache.pool.connect();
  try {
    await client.query("begin");
    await client.query(text, [2]);
    // It takes no transaction ID, and the others' reads queue behind it.
    const migration = rig.sql("begin; lock table counters; commit");
    await until(async () => (await rig.sql("select from pg_locks where not granted")).length > 0);
    pool.sent.length = 0;
    other = Promise.all([migration, cache.pool.query(text, [3])]);
    await until(() => pool.sent.includes(text));
    await settled(client.query(text, [3]), "the transaction's read");
  } finally {
    // Closing it frees the lock. A `commit` would queue behind a read that hangs.
    client.release(true);
  }
  await other;
});

test("the reads that wait share one question", async (t) => {
  const { cache, pool } = await warm(t);
  await untilHit(cache, () => {
    pool.sent.length = 0;
    return Promise.all(Array.from({ length: 32 }, () => count(cache.pool)));
  });
  assert.deepEqual([questions(pool), pool.sent.length], [1, 1]);
});

test("allowStale uses a token again for that long, but not past a write of the process's own", async (t) => {
  const { cache, pool } = await warm(t, { allowStale: 20_000 });
  const before = await untilHit(cache, () => count(cache.pool));
  await rig.freeze(t);
  const n = await bump();
  assert.deepEqual([await count(cache.pool), pool.sent], [before, []]);
  const now = performance.now.bind(performance);
  const clock = t.mock.method(performance, "now", () => now() + 20_000);
  assert.equal(await count(cache.pool), n);
  clock.mock.restore();
});

test("while the daemon hangs, reads neither wait for it nor ask for tokens", async (t) => {
  const { cache, pool } = await warm(t);
  await rig.freeze(t);
  const n = await bump();
  await until(async () => {
    pool.sent.length = 0;
    for (let read = 0; read < 50; read++) assert.equal(await count(cache.pool), n);
    return questions(pool) <= 5 && pool.sent.length <= 55;
  });
  rig.daemon.thaw();
  assert.equal(await untilHit(cache, () => count(cache.pool)), n);
});

test("if Postgres refuses the question, reads go to it, with one warning", async (t) => {
  const { cache } = await warm(t, {}, rig.postgres.url.replace("postgres@", "app@"));
  const warn = t.mock.method(process, "emitWarning", () => {});
  await rig.sql("revoke execute on function walcache.position from public");
  await rig.probed();
  const n = await untilCounted(cache, "no_token", () => count(cache.pool));
  assert.deepEqual(await traced(cache, () => count(cache.pool)), { value: n, outcome: "no_token" });
  await rig.sql("grant execute on function walcache.position to public");
  await untilHit(cache, () => count(cache.pool));
  assert.deepEqual(
    warn.mock.calls.map(({ arguments: [text] }) => /permission denied/.test(text)),
    [true],
  );
});

test("the process sees at once that it has truncated a partition", async (t) => {
  const cache = rig.cache(t);
  const read = async () => (await cache.pool.query("select id from events")).rows;
  await untilHit(cache, read);
  await cache.pool.query("truncate all_events");
  assert.deepEqual(await read(), []);
});

test("nothing is stored until the daemon has seen the process's own DDL", async (t) => {
  const cache = rig.cache(t, {
    postgres: recordingPool(t, rig.postgres.url, { options: "-c search_path=first,public" }),
  });
  const read = async (id) => (await cache.pool.query("select n from counters where id = $1", [id])).rows[0].n;
  await cache.pool.query("create schema first");
  await untilHit(cache, () => read(1));
  await rig.freeze(t);
  await cache.pool.query("create view first.counters as select 2 as id, -1 as n");
  assert.equal(await read(2), -1);
  await cache.pool.query("drop view first.counters");
  rig.daemon.thaw();
  assert.equal(await untilHit(cache, () => read(2)), 0);
});

test("the process's own DDL is seen at once, and reads hit again after the probe that it asks for", async (t) => {
  const [cache, wants] = [rig.cache(t), await rig.wants(t)];
  const read = async () => (await cache.pool.query("select n from shown where id = 2")).rows[0].n;
  for (const [n, change] of [
    [7, "create or replace view shown as select id, 7 as n from counters"],
    [8, "begin; create or replace view shown as select id, 8 as n from counters; commit and chain; rollback"],
    [9, "create table postgres.shown as select 2 as id, 9 as n"],
  ]) {
    if (n === 9) await cache.pool.query("create schema postgres");
    await untilHit(cache, read);
    await cache.pool.query(change);
    await rig.applied("update counters set n = n where false");
    assert.equal(await read(), n);
  }
  await until(() => wants.some((want) => "probe" in JSON.parse(want)));
});
