import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import Cursor from "pg-cursor";
import { until } from "./support/process.mjs";
import { recordingPool, SHOP, SHOP_TABLES, startRig, traced, untilHit } from "./support/rig.mjs";

const rig = await startRig(
  `${SHOP}
  create table counters (id int primary key, n int); insert into counters values (1, 0);
  create function bump() returns int language sql as 'update counters set n = n + 1 returning n';
  create view bumping as select bump() as n;
  create schema other; create table other.customers as select 1 as id, 'Other' as name;
  create function switch_tenant() returns text language sql as $$ select set_config('search_path', 'other', false) $$;
  create table growing (id int primary key); insert into growing values (1);`,
  { tables: { ...SHOP_TABLES, counters: {}, growing: {} } },
);

const NAME = "select name from customers where id = 1";
const COUNT = "select n from counters";
const plain = (result) => JSON.parse(JSON.stringify([result.command, result.rowCount, result.rows, result.fields]));

async function withClient(pool, use) {
  const client = await pool.connect();
  return use(client).finally(() => client.release());
}

test("every form of a call gives the driver's result from the cache", async (t) => {
  const cache = rig.cache(t);
  const text = "select id, name, id as name from customers where id <= $1 order by id";
  const types = { getTypeParser: (oid) => (value) => `${oid}:${value}` };
  const template = Object.create({ text, values: [2] });
  for (const call of [
    [text, [2]],
    [{ text, values: [0] }],
    [{ text, rowMode: "array" }, [2]],
    [{ text, types, name: "n" }, [2]],
    [template],
  ]) {
    const expected = plain(await rig.postgres.pool.query(...call));
    const withCallback = (on) =>
      new Promise((resolve, reject) => on.query(...call, (error, result) => (error ? reject(error) : resolve(result))));
    for (const read of [(on) => on.query(...call), withCallback]) {
      assert.deepEqual(plain(await untilHit(cache, () => read(cache.pool))), expected);
      assert.deepEqual(plain(await untilHit(cache, () => withClient(cache.pool, read))), expected);
    }
  }
});

test("the stand-ins are a pool and a client to code that looks closely", async (t) => {
  const cache = rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { max: 1 }) });
  await untilHit(cache, () => cache.pool.query(NAME));
  const [client, release] = await new Promise((resolve) => cache.pool.connect((_, ...given) => resolve(given)));
  assert.ok(cache.pool instanceof pg.Pool && client instanceof pg.Client && cache.pool.totalCount === 1);
  await client.query({ name: "by_name", text: NAME });
  assert.equal((await client.query({ name: "by_name" })).rows.length, 1);
  client.setTypeParser(25, (text) => text.length);
  assert.deepEqual((await untilHit(cache, () => client.query(NAME))).rows, [{ name: 10 }]);
  const cursor = client.query(new Cursor("select id from orders order by id"));
  assert.deepEqual(await cursor.read(1).finally(() => cursor.close()), [{ id: 1 }]);
  assert.equal((await client.query("select 1; select 2")).length, 2);
  release();
  assert.throws(() => client.release(), /already been released/);
  assert.equal(await withClient(cache.pool, async (again) => again), client);
  await assert.rejects(cache.pool.query("select nothing"), pg.DatabaseError);
  await cache.pool.end();
  assert.ok(cache.pool.ended);
});

test("with the daemon frozen, a write of any kind through the pool is seen by the next read", async (t) => {
  const BUMP = "update counters set n = n + 1";
  const inSteps =
    (...steps) =>
    (pool) =>
      withClient(pool, (client) => Promise.all(steps.map((step) => client.query(step))));
  const writes = [
    (pool) => pool.query(BUMP),
    (pool) => pool.query("select bump()"),
    (pool) => pool.query("select * from bumping"),
    (pool) => pool.query(`with n as (${BUMP} returning n) select * from n`),
    (pool) => pool.query(`${BUMP}; commit; select 1 / 0`).catch(() => {}),
    (pool) => withClient(pool, (client) => client.query(new Cursor(`${BUMP} returning n`)).read(9)),
    inSteps("begin", BUMP, COUNT, "commit"),
    inSteps("begin", "select bump()", "commit"),
  ];
  const caches = writes.map(() => rig.cache(t));
  t.after(() => rig.daemon.signal("SIGCONT"));
  for (const [index, write] of writes.entries()) {
    const cache = caches[index];
    const reads = [
      () =>
        cache
          .table("counters")
          .get(1)
          .then(({ n }) => n),
      () => cache.pool.query(COUNT).then(({ rows }) => rows[0].n),
    ];
    // Twice, since a statement is run differently once it is known.
    for (let round = 0; round < 2; round++) {
      const [{ n }] = await rig.sql(COUNT);
      const reader = cache.after(await cache.token());
      await untilHit(cache, () => reader.table("counters").get(1));
      for (const read of reads) assert.equal(await untilHit(cache, read), n);
      rig.daemon.signal("SIGSTOP");
      await write(cache.pool);
      for (const read of [...reads, ...reads]) assert.equal(await read(), n + 1, String(index));
      rig.daemon.signal("SIGCONT");
    }
  }
});

test("concurrent calls of a function that writes each run it", async (t) => {
  const { pool } = rig.cache(t);
  for (const text of ["select bump() as n", "select * from bumping"]) {
    const results = await Promise.all(Array.from({ length: 20 }, () => pool.query(text)));
    assert.equal(new Set(results.map(({ rows }) => rows[0].n)).size, 20);
  }
});

test("a transaction reads Postgres, and what it rolls back reaches nobody", async (t) => {
  const cache = rig.cache(t);
  const { rows } = await untilHit(cache, () => cache.pool.query(NAME));
  await withClient(cache.pool, async (client) => {
    const steps = ["begin", "update customers set name = 'Draft'", NAME].map((step) => client.query(step));
    assert.deepEqual((await Promise.all(steps))[2].rows, [{ name: "Draft" }]);
    assert.equal((await traced(cache, () => client.query(NAME))).outcome, "transaction");
    assert.deepEqual((await untilHit(cache, () => cache.pool.query(NAME))).rows, rows);
    await client.query("rollback");
    assert.deepEqual((await untilHit(cache, () => client.query(NAME))).rows, rows);
  });
});

test("a connection whose settings have changed reads Postgres, held or back in the pool", async (t) => {
  for (const change of [
    "set search_path = other",
    "select set_config('search_path', 'other', false)",
    "select switch_tenant()",
    "do $$ begin set search_path = other; end $$",
    "create temp table customers as table other.customers",
  ]) {
    const cache = rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { max: 1 }) });
    await untilHit(cache, () => cache.pool.query(NAME));
    await cache.pool.query(change);
    for (const read of [() => cache.pool.query(NAME), () => withClient(cache.pool, (client) => client.query(NAME))]) {
      const { value, outcome } = await traced(cache, read);
      assert.deepEqual([value.rows, outcome], [[{ name: "Other" }], "transaction"], change);
    }
    if (change.startsWith("create")) continue;
    await cache.pool.query("reset all");
    await untilHit(cache, () => cache.pool.query(NAME));
  }
});

test("a transaction that is begun on the pool itself keeps its reads", async (t) => {
  const cache = rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { max: 1 }) });
  await untilHit(cache, () => cache.pool.query(NAME));
  for (const text of ["begin", "update customers set name = 'Draft'"]) await cache.pool.query(text);
  assert.deepEqual((await cache.pool.query(NAME)).rows, [{ name: "Draft" }]);
  await cache.pool.query("rollback");
});

test("a migration through the pool is seen at once", async (t) => {
  const cache = rig.cache(t);
  const reads = [
    () => cache.table("growing").list(),
    () => cache.query("select * from growing"),
    () => cache.table("growing").getMany([1]),
  ];
  for (const read of reads) await untilHit(cache, read);
  await cache.pool.query("alter table growing add v int default 7");
  for (const read of reads) assert.deepEqual(await read(), [{ id: 1, v: 7 }]);
});

test("holders of every connection never wait for a read that waits for the pool", async (t) => {
  const cache = rig.cache(t, {
    postgres: recordingPool(t, rig.postgres.url, { max: 1 }),
  });
  const text = "select * from orders where id = $1";
  for (const id of [1, 2]) {
    const client = await cache.pool.connect();
    const waiting = cache.pool.query(text, [id]);
    let held;
    client.query(text, [id]).then((result) => (held = result));
    await until(() => held).finally(() => client.release(!held));
    assert.deepEqual((await waiting).rows, held.rows);
  }
});

test("a connection that a procedure may have changed never sets the pool's usual settings", async (t) => {
  const cache = rig.cache(t);
  const text = "select to_char(timestamptz '2026-01-01 00:00Z', 'HH24') as hour from customers where id = 1";
  const tenant = await cache.pool.connect();
  try {
    await tenant.query("do $$ begin set timezone = 'Asia/Tokyo'; end $$");
    for (let round = 0; round < 3; round++) {
      const { value, outcome } = await traced(cache, () => tenant.query(text));
      assert.deepEqual([value.rows, outcome], [[{ hour: "09" }], "transaction"]);
    }
    assert.deepEqual(await untilHit(cache, () => cache.query(text)), [{ hour: "00" }]);
  } finally {
    tenant.release();
  }
});

test("a table read on a connection that may have changed does not set them either", async (t) => {
  const cache = rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { max: 1 }) });
  await cache.pool.query("do $$ begin set timezone = 'Asia/Tokyo'; end $$");
  await cache.table("customers").get(1);
  assert.equal((await traced(cache, () => cache.pool.query(NAME))).outcome, "transaction");
});

test("a statement that cannot be inspected runs once and is committed, and a failed commit is an error", async (t) => {
  await rig.sql(`create role app login; create sequence runs;
    create table claims (id int unique deferrable initially deferred); grant all on claims, runs to app;
    create function claim(int) returns int language sql as 'insert into claims values ($1) returning id';
    revoke execute on function pg_lock_status from public`);
  t.after(() => rig.sql("grant execute on function pg_lock_status to public"));
  const asApp = rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { options: "-c role=app" }) });
  const { rows } = await asApp.pool.query("select claim(nextval('runs')::int)");
  assert.deepEqual([rows, await rig.sql("table claims")], [[{ claim: 1 }], [{ id: 1 }]]);
  for (const { pool } of [asApp, rig.cache(t)]) await assert.rejects(pool.query("select claim(1)"), { code: "23505" });
});
