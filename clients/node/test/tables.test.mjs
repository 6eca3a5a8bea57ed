import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { Redis } from "ioredis";
import { until } from "./support/process.mjs";
import {
  assertOutlives,
  forEachKind,
  READS,
  recordingPool,
  SHOP,
  SHOP_TABLES,
  startRig,
  traced,
  untilCounted,
  untilHit,
} from "./support/rig.mjs";

process.env.TZ = "Asia/Kolkata";

const rig = await startRig(
  `${SHOP}
  create table odd (id int primary key, "__proto__" jsonb, "a""b" text);
  insert into odd values (1, '{"polluted": true}', 'x');
  create table keyed (at timestamptz, local timestamp, day date, bytes bytea, yes bool, big bigint, word varchar(4), primary key (at, local, day, bytes, yes, big, word));
  create schema "Sales"; create table "Sales"."a.b" (id int primary key); insert into "Sales"."a.b" values (1);
  create table sessions (token text primary key, login text, closed bool, secret text unique);
  create unique index open_login on sessions (lower(login)) where not closed;
  insert into sessions values ('t1', 'Ann', false, 's1'), ('t2', 'ann', true, 's2');
  create table keys (secret text primary key, v int);
  create table hashed (v int, word text, at timestamptz, n numeric, yes bool, primary key (n, word, at, yes));
  create table bare (id text primary key); create table granted (id int primary key, v text);
  insert into granted values (1, 'a');
  create table notes (id int primary key, owner name); insert into notes values (1, 'app'), (2, 'other');
  alter table notes enable row level security; create policy own on notes using (owner = current_user);
  create role app login; grant select on notes, granted to app;
  create table many (id int primary key, n int); insert into many select i, i from generate_series(1, 2500) i;
  create table unlisted (id int primary key, v text); insert into unlisted values (1, 'a');
  grant select (id) on unlisted to app;`,
  {
    tables: {
      ...SHOP_TABLES,
      odd: { key: "odd-{id}.json" },
      keyed: {},
      '"Sales"."a.b"': {},
      hashed: { hash_key: true },
      bare: { hash_key: true },
      granted: {},
      sessions: { exclude: ["secret"], lookups: ["open_login"] },
      keys: { hash_key: true, exclude: ["secret"] },
      notes: {},
      many: {},
    },
  },
);
beforeEach(rig.probed);

test("each kind of read gives Postgres's answer, and then the same as a hit", async (t) => {
  const cache = rig.cache(t);
  const expected = await forEachKind((read) => read(rig.cache(t, { redis: undefined })));
  assert.deepEqual([expected.row.id, expected.lookup.id, expected.list.map(({ id }) => id)], [5, 1, [45, 40, 35]]);
  assert.deepEqual(await forEachKind((read) => read(cache)), expected);
  assert.deepEqual(await forEachKind((read) => untilHit(cache, read)), expected);
});

test("reads in one tick share one MGET, and their misses one query", async (t) => {
  const [pool, redis] = [recordingPool(t, rig.postgres.url), new Redis(rig.redis.url)];
  t.after(() => redis.disconnect());
  const cache = rig.cache(t, { postgres: pool, redis, local: 0 });
  const many = cache.table("many");
  await untilHit(cache, () => many.get(1));
  const mget = t.mock.method(redis, "mget");
  pool.sent.length = 0;
  const ids = [2, 3, 2, 1, 4, 2];
  const [order, ...rows] = await Promise.all([READS.row(cache), ...ids.map((id) => many.get(id))]);
  assert.deepEqual([order.id, rows.map(({ id }) => id)], [5, ids]);
  assert.equal(mget.mock.callCount(), 1);
  assert.equal(pool.sent.filter((text) => text.includes('"many"')).length, 1);
  assert.notEqual(rows[0], rows[2]);
});

test("a miss joins a query that is under way, unless it has a later token", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  await untilHit(cache, () => cache.table("many").get(1));
  const locker = await rig.postgres.pool.connect();
  await locker.query("begin; lock table many");
  pool.sent.length = 0;
  const reads = [];
  for (const reader of [cache, cache, cache, cache.after(await cache.token())]) {
    const counted = JSON.stringify(cache.stats());
    reads.push(reader.table("many").get(9));
    await until(() => JSON.stringify(cache.stats()) !== counted);
  }
  await locker.query("commit").finally(() => locker.release());
  assert.deepEqual(await Promise.all(reads), Array(4).fill({ id: 9, n: 9 }));
  assert.equal(pool.sent.filter((text) => text.includes('"many"')).length, 2);
});

test("a key that does not fit fails only its own read, with the driver's error", async (t) => {
  const many = rig.cache(t).table("many");
  const [good, bad, wide, huge, rounded, none] = await Promise.allSettled(
    [11, "eleven", [1, 2], "x".repeat(40_000), 2 ** 53, undefined].map((key) => many.get(key)),
  );
  assert.deepEqual([good.value.id, bad.reason.code], [11, "22P02"]);
  assert.deepEqual(
    [wide, huge, rounded, none].map(({ reason }) => reason.name),
    ["TypeError", "RangeError", "RangeError", "TypeError"],
  );
});

test("keys of every JavaScript type hit, and another spelling finds the row in Postgres", async (t) => {
  const cache = rig.cache(t);
  const moment = new Date("2026-03-01T20:00:00.250Z");
  const key = [moment, moment, moment, Buffer.from([0, 255]), true, 2n ** 53n + 1n, "{:%}"];
  const [row] = await rig.sql("insert into keyed values ($1, $2, $3, $4, $5, $6, $7) returning *", key);
  assert.deepEqual(await untilHit(cache, () => cache.table("keyed").get(key)), row);
  assert.equal(await cache.table("keyed").get(key.with(6, "{:%}more")), null);
  assert.equal((await untilCounted(cache, "miss", () => cache.table("orders").get("005"))).id, 5);
});

test("a large batch comes back in order, and absence is cached", async (t) => {
  const cache = rig.cache(t);
  const ids = Array.from({ length: 2502 }, (_, n) => 2502 - n);
  const expected = ids.map((id) => (id > 2500 ? null : { id, n: id }));
  assert.deepEqual(await cache.table("many").getMany(ids), expected);
  assert.deepEqual(await untilHit(cache, () => cache.table("many").getMany(ids)), expected);
});

test("odd names are only names", async (t) => {
  const cache = rig.cache(t);
  const [expected] = await rig.sql("select * from odd");
  for (const read of [() => cache.table("ODD").get(1), async () => (await cache.query("select * from odd"))[0]]) {
    for (const row of [await read(), await untilHit(cache, read)]) {
      assert.deepEqual([row, Object.keys(row), row.polluted], [expected, ["id", "__proto__", 'a"b'], undefined]);
    }
  }
  assert.deepEqual(await untilHit(cache, () => cache.table('Sales."a.b"').get(1)), { id: 1 });
  await assert.rejects(cache.table("nothing").get(1), /nothing does not exist/);
});

test("damaged bytes under any key are a miss", async (t) => {
  const cache = rig.cache(t, { local: 0 });
  const expected = await forEachKind((read) => untilHit(cache, read));
  await rig.freeze(t);
  const cases = {
    "orders:*": "row",
    "~hint:*": "lookup",
    "~plan:*": "query",
    "~query:*": "query",
    "~fresh:*": "row",
  };
  for (const [pattern, kind] of Object.entries(cases)) {
    const keys = await rig.redis.command("keys", `walcache:${pattern}`);
    const values = await rig.redis.command("mget", ...keys);
    const store = (change) => rig.redis.command("mset", ...keys.flatMap((key, at) => [key, change(values[at])]));
    const wrongType = (value) => value.replace(/:-?\d+|:\[.*\]|^\w+/, ":true");
    for (const damage of [
      () => Buffer.from([0xff, 0xfe]),
      () => "null",
      (value) => value.slice(0, value.length / 3),
      wrongType,
    ]) {
      await store(damage);
      const { value, outcome } = await traced(pattern === "~plan:*" ? rig.cache(t) : cache, READS[kind]);
      assert.deepEqual([value, outcome === "hit"], [expected[kind], false], `${pattern} ${damage}`);
    }
    await store((value) => value);
  }
});

test("a lookup follows its index, and a hint dies with the value", async (t) => {
  const cache = rig.cache(t);
  const read = () => cache.table("sessions").getManyBy("open_login", ["ann"]);
  assert.deepEqual(await untilHit(cache, read), [{ token: "t1", login: "Ann", closed: false }]);
  assert.equal((await cache.table("sessions").getBy("open_login", "ANN")).login, "Ann");
  await rig.sql("update sessions set closed = true");
  assert.deepEqual(await untilCounted(cache, "miss", read), [null]);
  assert.equal((await untilCounted(cache, "unmanaged", () => cache.table("orders").getBy("orders_pkey", 3))).id, 3);
  await assert.rejects(cache.table("orders").getBy("rank", 1), /no unique index/);
});

test("an excluded column is never selected or asked about, and a secret key is never published", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  const sessions = cache.table("sessions");
  assert.deepEqual(Object.keys((await sessions.list())[0]), ["token", "login", "closed"]);
  await assert.rejects(sessions.list({ where: { secret: "s1" } }), /no column "secret"/);
  await assert.rejects(sessions.list({ orderBy: ["secret"] }), /no column "secret"/);
  await assert.rejects(sessions.getBy("secret", "s1"), /not cached/);
  assert.ok(pool.sent.every((text) => !text.includes("secret")));
  const wants = await rig.wants(t);
  assert.equal(await untilCounted(cache, "miss", () => cache.table("keys").get("s3")), null);
  await untilHit(cache, () => cache.table("many").get(-1));
  await until(() => wants.join().includes("-1"));
  assert.doesNotMatch(wants.join(), /s3/);
});

test("a hashed key is not in Redis, and a hit has it back", async (t) => {
  const cache = rig.cache(t);
  const key = ["1.50", 'hunter"2', new Date("2026-03-01T20:00:00.250Z"), true];
  const [row] = await rig.sql("insert into hashed (n, word, at, yes, v) values ($1, $2, $3, $4, 7) returning *", key);
  await rig.sql("insert into bare values ('hunter3')");
  assert.equal(JSON.stringify(await untilHit(cache, () => cache.table("hashed").get(key))), JSON.stringify(row));
  assert.deepEqual(await untilHit(cache, () => cache.table("bare").get("hunter3")), { id: "hunter3" });
  assert.deepEqual(await untilHit(cache, () => cache.table("hashed").list({ where: { v: 7 } })), [row]);
  const keys = await rig.redis.command("keys", "*");
  assert.doesNotMatch([keys, await rig.redis.command("mget", ...keys)].join(), /hunter/);
});

test("a row hit costs no query, and ends when Postgres would refuse the role", async (t) => {
  const pool = recordingPool(t, rig.postgres.url, { options: "-c role=app" });
  const cache = rig.cache(t, { postgres: pool });
  const read = () =>
    cache
      .table("granted")
      .get(1)
      .catch(({ code }) => code);
  for (const [change, outcome, undo] of [
    [
      "revoke select on granted from app; grant select (id) on granted to app",
      "42501",
      "grant select on granted to app",
    ],
    ["alter table granted enable row level security", null, "alter table granted disable row level security"],
  ]) {
    await untilHit(cache, read);
    await until(async () => {
      pool.sent.length = 0;
      return (await traced(cache, read)).outcome === "hit" && pool.sent.length === 0;
    });
    await rig.sql(change);
    await untilHit(rig.cache(t), (owner) => owner.table("granted").get(1));
    assert.equal(await untilCounted(cache, "restricted", read), outcome);
    await rig.sql(undo);
  }
});

test("on a pool whose hook sets the role, each read has its own role's rights", async (t) => {
  let role = "postgres";
  const pool = recordingPool(t, rig.postgres.url).on("acquire", (client) => void client.query(`set role ${role}`));
  const cache = rig.cache(t, { postgres: pool });
  const read = () => cache.table("notes").getMany([1, 2]);
  const [own] = await untilHit(cache, read);
  role = "app";
  assert.deepEqual(await traced(cache, read), { value: [own, null], outcome: "restricted" });
});

test("a role that row-level security applies to never gets another's row from the cache", async (t) => {
  const read = (reader) => reader.table("notes").getMany([1, 2]);
  const [own] = await untilHit(rig.cache(t), read);
  const cache = rig.cache(t, { postgres: rig.postgres.url.replace("postgres@", "app@") });
  await untilHit(cache, () => cache.table("granted").get(1));
  assert.deepEqual(await traced(cache, read), { value: [own, null], outcome: "restricted" });
});

test("of an unlisted table, a role gets the columns that it may select", async (t) => {
  const cache = rig.cache(t, { postgres: rig.postgres.url.replace("postgres@", "app@") });
  assert.deepEqual(await cache.table("unlisted").get(1), { id: 1 });
});

test("a list notices rows that enter, change, leave or go, and survives other groups' changes", async (t) => {
  const cache = rig.cache(t);
  const read = (reader) =>
    reader.table("orders").list({ where: { customer_id: 2, note: null }, orderBy: ["-rank"], limit: 4, offset: 1 });
  const oracle = "select * from orders where customer_id = 2 and note is null order by rank desc, id limit 4 offset 1";
  for (const change of [
    "insert into orders values (100, 2, 0)",
    "update orders set customer_id = 3 where id = 100",
    "delete from orders where id = 11",
  ]) {
    await assertOutlives(
      cache,
      read,
      () => rig.applied("update orders set rank = rank + 1 where id = 3"),
      await rig.sql(oracle),
    );
    assert.deepEqual(await read(cache.after(await rig.applied(change))), await rig.sql(oracle), change);
  }
});

test("a list of an unlisted table, and bad options", async (t) => {
  const cache = rig.cache(t);
  assert.deepEqual(await untilCounted(cache, "unmanaged", () => cache.table("unlisted").list()), [{ id: 1, v: "a" }]);
  for (const options of [{ where: { n: undefined } }, { order_by: ["n"] }, { orderBy: "n" }, { limit: -1 }]) {
    await assert.rejects(cache.table("many").list(options), /must be|no option/);
  }
});
