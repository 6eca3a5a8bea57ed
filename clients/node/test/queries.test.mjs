import assert from "node:assert/strict";
import { test } from "node:test";
import { READS, recordingPool, SHOP, SHOP_TABLES, startRig, traced, untilCounted, untilHit } from "./support/rig.mjs";

const rig = await startRig(
  `${SHOP}
  create table unlisted (id int primary key); create view recent as select * from orders;
  create table people (id int primary key, secret text); create table tokens (id text primary key);
  create table guarded (id int primary key); alter table guarded enable row level security;
  create table parts (id int primary key) partition by range (id); create table part_1 partition of parts for values from (0) to (10);
  create table log (id serial primary key);
  create function write_log() returns int language sql as 'insert into log default values returning id';
  create function tenant() returns text stable language sql as $$ select current_setting('app.tenant', true) $$;
  create schema other; create table other.customers as select 1 as id, 'Other' as name;
  create role app login; grant select on orders to app;`,
  {
    max_row_size: "10KB",
    tables: {
      ...SHOP_TABLES,
      people: { exclude: ["secret"] },
      tokens: { hash_key: true },
      guarded: {},
      parts: {},
      log: {},
    },
  },
);

test("a query's entry dies with a change to any of its tables, and with no other", async (t) => {
  const cache = rig.cache(t);
  for (const [change, outcome] of [
    ["update orders set rank = 1 where id = 5", "miss"],
    ["update customers set name = 'New' where id = 1", "miss"],
    ["insert into log default values", "hit"],
  ]) {
    await untilHit(cache, READS.query);
    await rig.sql(change);
    const reader = cache.after(await cache.token());
    await untilHit(cache, () => Promise.all([READS.row(reader), reader.table("customers").get(1)]));
    assert.deepEqual(await traced(cache, () => READS.query(reader)), {
      value: await READS.query({ query: rig.sql }),
      outcome,
    });
  }
});

test("what cannot be cached is read from Postgres, and counted with its reason", async (t) => {
  const cache = rig.cache(t);
  for (const [reason, text, values] of [
    ["no_table", "select 1"],
    ["unmanaged", "select * from recent"],
    ["unmanaged", "select count(*) from orders where false and exists (select from unlisted)"],
    ["unmanaged", "select relname from pg_class, orders where relname = 'orders' and id = 1"],
    ["restricted", "select id from people"],
    ["restricted", "select * from tokens"],
    ["restricted", "select * from guarded"],
    ["locking", "select * from orders where id = 1 for update"],
    ["volatile", "select id from orders where now() > '2001-01-01' and id = 1"],
    ["volatile", "select id from orders where random() < 2 and id = 1"],
    ["volatile", "select tenant() from orders"],
    ["volatile", "select $1::date > '2001-01-01' from orders", ["today"]],
    ["too_large", "select repeat('x', 300) from orders"],
  ]) {
    const expected = await rig.sql(text, values);
    await untilCounted(cache, reason, () => cache.query(text, values));
    for (let again = 0; again < 2; again++) {
      assert.deepEqual(
        await traced(cache, () => cache.query(text, values)),
        { value: expected, outcome: reason },
        text,
      );
    }
  }
  const serializable = rig.cache(t, {
    postgres: `${rig.postgres.url}?options=-c%20default_transaction_isolation%3Dserializable`,
  });
  assert.equal((await traced(serializable, READS.query)).outcome, "transaction");
});

test("query refuses to write, with Redis or without, and Postgres's errors are the driver's", async (t) => {
  const before = await rig.sql("select * from log");
  for (const cache of [rig.cache(t), rig.cache(t, { redis: null })]) {
    await assert.rejects(cache.query("delete from log"), TypeError);
    await assert.rejects(cache.query("select 1; delete from log"), TypeError);
    await assert.rejects(cache.query("select write_log()"), { code: "25006" });
    await assert.rejects(cache.query("select 1 / (id - 1) from orders"), { code: "22012" });
  }
  assert.deepEqual(await rig.sql("select * from log"), before);
});

test("parameters, the role and the settings each get their own entry", async (t) => {
  const cache = rig.cache(t);
  const text = "select $1::bytea as given from orders where id = 1";
  for (const values of [["\\x41"], [Buffer.from("\\x41")], [null], ["null"], [""]]) {
    assert.deepEqual(await untilHit(cache, () => cache.query(text, values)), await rig.sql(text, values));
  }
  const read = (reader) =>
    reader.query("select name, timestamptz '2026-01-01 00:00+00'::text as at from customers where id = 1");
  const [usual] = await untilHit(cache, read);
  const withOption = (option) =>
    rig.cache(t, { postgres: recordingPool(t, rig.postgres.url, { options: `-c ${option}` }) });
  assert.deepEqual(await untilHit(withOption("timezone=Asia/Tokyo"), read), [
    { ...usual, at: "2026-01-01 09:00:00+09" },
  ]);
  assert.equal((await untilCounted(withOption("search_path=other"), "unmanaged", read))[0].name, "Other");
  await assert.rejects(read(withOption("role=app")), { code: "42501" });
});

test("nothing is stored from a connection whose settings were changed behind the cache's back", async (t) => {
  const pool = recordingPool(t, rig.postgres.url, { max: 1 });
  const cache = rig.cache(t, { postgres: pool });
  const read = (id) => (reader) => reader.query("select name from customers where id <> $1 and id = 1", [id]);
  const usual = await untilHit(cache, read(2));
  for (const [id, change, undo] of [
    [3, "set search_path = other", "reset all"],
    [4, "create temp table customers as table other.customers", "discard temp"],
  ]) {
    await pool.query(change);
    assert.deepEqual(await read(id)(cache), [{ name: "Other" }]);
    await pool.query(undo);
    assert.deepEqual(await untilHit(rig.cache(t), read(id)), usual);
  }
});

test("concurrent misses share one query, and each gets rows of its own", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  const text = "select * from orders where id = $1";
  await untilHit(cache, () => cache.query(text, [1]));
  pool.sent.length = 0;
  const results = await Promise.all(Array.from({ length: 20 }, () => cache.query(text, [2])));
  assert.deepEqual([pool.sent.filter((sent) => sent === text).length, new Set(results.flat()).size], [1, 20]);
});

test("a partitioned table is cached, but not from a partition that the manifest lacks", async (t) => {
  const cache = rig.cache(t);
  const read = (least) => () => cache.query("select count(*)::int as n from parts where id >= $1", [least]);
  await untilHit(cache, read(0));
  rig.daemon.signal("SIGSTOP");
  t.after(() => rig.daemon.signal("SIGCONT"));
  await rig.sql("create table part_2 as select 15 as id; alter table part_2 alter id set not null");
  await rig.sql("alter table parts attach partition part_2 for values from (10) to (20)");
  assert.deepEqual(await read(1)(), [{ n: 1 }]);
  await rig.sql("alter table parts detach partition part_2");
  assert.deepEqual(await read(1)(), [{ n: 0 }]);
});

test("a query whose entries keep dying unread stops storing them", async (t) => {
  const cache = rig.cache(t);
  const read = (reader) => reader.query("select count(*) from log");
  const others = await rig.redis.command("keys", "walcache:~query:*");
  await untilHit(cache, read);
  const key = (await rig.redis.command("keys", "walcache:~query:*")).find((each) => !others.includes(each));
  const fresh = "walcache:~fresh:log";
  rig.daemon.signal("SIGSTOP");
  t.after(() => rig.daemon.signal("SIGCONT"));
  const fields = (await rig.redis.command("get", fresh)).split(" ");
  for (let change = 1; change <= 8; change++) {
    await rig.redis.command("set", fresh, fields.with(6, `change${change}`).join(" "), "keepttl");
    await untilCounted(cache, "miss", read);
    // The reader's connection answers in order, so this follows any store.
    await untilHit(cache, READS.row);
    assert.ok((await rig.redis.command("get", key)).includes(`change${Math.min(change, 7)}`));
  }
});
