import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import pg from "pg";
import Cursor from "pg-cursor";
import { settled, until } from "./support/process.mjs";
import {
  recordingPool,
  SHOP,
  SHOP_TABLES,
  startRig,
  traced,
  untilCounted,
  untilHit,
  withClient,
} from "./support/rig.mjs";

const rig = await startRig(
  `${SHOP}
  create table counters (id int primary key, n int); insert into counters values (1, 0);
  create function bump() returns int language sql as 'update counters set n = n + 1 returning n';
  create view bumping as select bump() as n;
  create schema other; create table other.customers (id int primary key, name text);
  insert into other.customers values (1, 'Other'); create table visits (id int);
  create function on_visit() returns trigger language plpgsql as 'begin set search_path = other; return null; end';
  create trigger on_visit after insert on visits execute function on_visit();
  create function switch_tenant() returns text language sql as $$ select set_config('search_path', 'other', false) $$;
  create table growing (id int primary key); insert into growing values (1);`,
  { tables: { ...SHOP_TABLES, "other.customers": {}, counters: {}, growing: {} } },
);
beforeEach(rig.probed);

const NAME = "select name from customers where id = 1";
const COUNT = "select n from counters";
const plain = (result) => JSON.parse(JSON.stringify([result.command, result.rowCount, result.rows, result.fields]));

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
  // Such a commit lies past the flush position.
  const caches = writes.map(() =>
    rig.cache(t, { postgres: `${rig.postgres.url}?options=-c%20synchronous_commit%3Doff`, allowStale: 10_000 }),
  );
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
    const [{ n }] = await rig.sql(COUNT);
    for (const read of reads) await until(async () => (await untilHit(cache, read)) === n);
    await rig.freeze(t);
    await write(cache.pool);
    for (const read of [...reads, ...reads]) assert.equal(await read(), n + 1, String(index));
    rig.daemon.thaw();
  }
});

test("concurrent calls of a function that writes each run it", async (t) => {
  const { pool } = rig.cache(t);
  for (const text of ["select bump() as n", "select * from bumping"]) {
    const results = await Promise.all(Array.from({ length: 20 }, () => pool.query(text)));
    assert.equal(new Set(results.map(({ rows }) => rows[0].n)).size, 20);
  }
});

test("a transaction hits until it writes, and what it rolls back reaches nobody", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  const { rows } = await untilHit(cache, () => cache.pool.query(NAME));
  await withClient(cache.pool, async (client) => {
    await untilHit(cache, () => client.query(NAME));
    pool.sent.length = 0;
    await client.query("begin");
    assert.deepEqual((await untilHit(cache, () => client.query(NAME))).rows, rows);
    assert.ok(!pool.sent.join().includes("session()"), "a plain BEGIN leaves the session as it was");
    const steps = ["update customers set name = 'Draft'", NAME].map((step) => client.query(step));
    assert.deepEqual((await Promise.all(steps))[1].rows, [{ name: "Draft" }]);
    assert.equal((await traced(cache, () => client.query(NAME))).outcome, "transaction");
    assert.deepEqual((await untilHit(cache, () => cache.pool.query(NAME))).rows, rows);
    await client.query("rollback");
    assert.deepEqual((await untilHit(cache, () => client.query(NAME))).rows, rows);
  });
});

test("a transaction that has a snapshot, has failed or has written unseen reads Postgres", async (t) => {
  const cache = rig.cache(t);
  await withClient(cache.pool, async (client) => {
    const read = () => client.query(NAME).catch(({ code }) => code);
    for (const steps of [
      ["begin isolation level repeatable read"],
      ["begin", "select bump()"],
      ["begin", "select 1 / 0"],
    ]) {
      await untilHit(cache, read);
      for (const step of steps) await client.query(step).catch(() => {});
      const { value, outcome } = await traced(cache, read);
      assert.ok(steps[1] === "select 1 / 0" ? value === "25P02" : outcome === "transaction", String(steps));
      await client.query("rollback");
    }
  });
});

test("a connection whose settings have changed has entries of its own, held or back in the pool", async (t) => {
  for (const change of [
    "set search_path = other",
    "select set_config('search_path', 'other', false)",
    "select switch_tenant()",
    "do $$ begin set search_path = other; end $$",
    "insert into visits values (1)",
    "create temp table customers as table other.customers",
  ]) {
    const pool = recordingPool(t, rig.postgres.url, { max: 1 });
    const cache = rig.cache(t, { postgres: pool });
    const reads = [() => cache.pool.query(NAME), () => withClient(cache.pool, (client) => client.query(NAME))];
    // The pool's other users change it too.
    for (const [read, changer] of [
      [reads[0], cache.pool],
      [reads[1], cache.pool],
      [reads[0], pool],
    ]) {
      assert.deepEqual((await untilHit(cache, read)).rows, [{ name: "Customer 1" }]);
      await changer.query(change);
      assert.deepEqual((await read()).rows, [{ name: "Other" }], change);
      const { rows } = await untilCounted(cache, change.startsWith("create") ? "session" : "hit", read);
      assert.deepEqual(rows, [{ name: "Other" }], change);
      await cache.pool.query("discard all");
      if (change.startsWith("create")) break;
    }
  }
});

test("a setting ends with its transaction, and with its connection", async (t) => {
  const cache = rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { max: 1 }) });
  const name = async (on) => (await on.query(NAME)).rows[0].name;
  await untilHit(cache, () => name(cache.pool));
  await withClient(cache.pool, async (client) => {
    await client.query("begin; set local search_path = other");
    assert.equal(await untilHit(cache, () => name(client)), "Other");
    await client.query("commit");
    assert.equal(await name(client), "Customer 1");
    await client.query("set search_path = other");
    await untilHit(cache, () => name(client));
  });
  (await cache.pool.connect()).release(true);
  assert.equal(await name(cache.pool), "Customer 1");
});

test("a hook that sets each checkout up runs for hits too, and each tenant gets its own", async (t) => {
  let schema;
  const setUp = (client) => client.query(`set search_path = ${schema}`);
  const wrap = (pool, connect = pool.connect.bind(pool)) => {
    pool.connect = (callback) => {
      const ready = connect().then(async (client) => (await setUp(client), client));
      return callback ? void ready.then((client) => callback(undefined, client, client.release)) : ready;
    };
  };
  for (const install of [(own) => own.on("acquire", setUp), (own) => wrap(own), (_, cached) => wrap(cached)]) {
    const pool = recordingPool(t, rig.postgres.url);
    const cache = rig.cache(t, { postgres: pool });
    install(pool, cache.pool);
    const read = async () => (await cache.pool.query(NAME)).rows[0].name;
    for (const [tenant, name] of [
      ["public", "Customer 1"],
      ["other", "Other"],
      ["public", "Customer 1"],
    ]) {
      schema = tenant;
      assert.deepEqual([await read(), await untilHit(cache, read)], [name, name], String(install));
    }
  }
});

test("a miss that gets a connection in another session stores nothing under the first one's key", async (t) => {
  const pool = recordingPool(t, rig.postgres.url, { max: 2 });
  const cache = rig.cache(t, { postgres: pool });
  const read = async (n) => (await cache.pool.query(`${NAME} and id <> $1`, [n])).rows[0].name;
  const [tenant, usual] = [await cache.pool.connect(), await cache.pool.connect()];
  await tenant.query("set search_path = other");
  tenant.release();
  usual.release();
  await untilHit(cache, () => read(2));
  const held = await cache.pool.connect();
  assert.equal(await read(3).finally(() => held.release()), "Other");
  assert.equal(await read(3), "Customer 1");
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
  await rig.freeze(t);
  await cache.pool.query("alter table growing add v int default 7");
  for (const read of reads) assert.deepEqual(await read(), [{ id: 1, v: 7 }]);
});

test("holders of every connection never wait for a read that waits for the pool", async (t) => {
  const cache = rig.cache(t, {
    postgres: recordingPool(t, rig.postgres.url, { max: 1 }),
  });
  const text = "select * from orders where id = $1";
  for (const id of [1, 2, 3]) {
    if (id === 3) await untilHit(cache, () => cache.pool.query(text, [1]));
    const client = await cache.pool.connect();
    const waiting = cache.pool.query(text, [id]);
    let held;
    try {
      held = await settled(client.query(text, [id]), "the holder's read");
    } finally {
      client.release(!held);
    }
    assert.deepEqual((await waiting).rows, held.rows);
  }
});
