import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { lex } from "../dist/protocol/lexer.js";
import { until } from "./support/process.mjs";
import {
  assertOutlives,
  READS,
  recordingPool,
  SHOP,
  SHOP_TABLES,
  startRig,
  traced,
  untilCounted,
  untilHit,
} from "./support/rig.mjs";

const SEED = Number(process.env.SEED ?? 1);
const rig = await startRig(
  `${SHOP}
  create table unlisted (id int primary key); create view recent as select * from orders where id > 40;
  create table people (id int primary key, secret text); insert into people values (1, 'hunter1');
  create table guarded (id int primary key); alter table guarded enable row level security;
  create table pairs (a int, b int); insert into pairs values (1, 2);
  create table brief (id int primary key);
  create table log (id serial primary key);
  create function write_log() returns int language sql as 'insert into log default values returning id';
  create function tenant() returns text stable language sql as $$ select current_setting('app.tenant', true) $$;
  create schema other; create table other.customers as select 1 as id, 'Other' as name;
  create role app login; grant select on orders to app;`,
  {
    max_row_size: "10KB",
    tables: {
      ...SHOP_TABLES,
      orders: {},
      people: { exclude: ["secret"] },
      guarded: {},
      log: {},
      brief: { ttl: "1s" },
      pairs: { full_identity: true },
    },
  },
);
const wants = await rig.wants({ after });
const truth = (read) => read({ query: rig.sql });
const changeOthers = () =>
  rig.applied("update orders set rank = rank - 1 where id = 2; update customers set name = name where id = 9");

// Counts are sent after 5 s, so these reads come first and their test last.
const counted = rig.cache({ after });
await untilHit(counted, () => counted.query("select count(*) as counted from log where id <> 7"));

test("a join outlives changes to other rows, and follows its own", async (t) => {
  const cache = rig.cache(t);
  for (const change of [
    "update orders set rank = 1 where id = 5",
    "update customers set name = 'New' where id = 1",
    "insert into orders values (100, 1, 7)",
    "update orders set customer_id = 2 where id = 100",
    "delete from orders where id = 10",
  ]) {
    await assertOutlives(cache, READS.query, changeOthers, await truth(READS.query));
    const reader = cache.after(await rig.applied(change));
    assert.deepEqual(await traced(cache, () => READS.query(reader)), {
      value: await truth(READS.query),
      outcome: "miss",
    });
  }
});

test("marks are taken only of tables that have been seen to change", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  const text = "select name, rank from orders join customers c on c.id = customer_id where email = 'c1@example.com'";
  await untilHit(cache, () => cache.query(text));
  const query = t.mock.method(pool.Client.prototype, "query");
  await cache.after(await rig.applied("update customers set name = name || '!' where id = 1")).query(text);
  const calls = query.mock.calls.map(({ arguments: [call] }) => call).filter(({ text }) => text?.includes("read_set"));
  assert.deepEqual(
    calls.map(({ values }) => values[2]),
    ['["customers"]'],
  );
});

test("cold misses take read sets only while their entries are read again", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  async function lateReadSets(readsOfEach) {
    const read = (reader, id) =>
      reader.query(`select rank as read_${readsOfEach} from orders where customer_id = $1`, [id]);
    await untilHit(cache, () => read(cache, 3));
    await read(cache.after(await changeOthers()), 3);
    for (let id = 101; id <= 150; id++) {
      if (id === 141) pool.sent.length = 0;
      for (let n = 0; n < readsOfEach; n++) await read(cache, id);
    }
    return pool.sent.filter((text) => text.includes("read_set(")).length;
  }
  assert.deepEqual([await lateReadSets(1), await lateReadSets(2)], [0, 10]);
});

test("a read of no table costs no question about the session", async (t) => {
  const pool = recordingPool(t, rig.postgres.url, { max: 1 });
  const cache = rig.cache(t, { postgres: pool });
  const [ping, count] = ["select 1", "select count(*) from orders"].map((text) => () => cache.pool.query(text));
  await untilCounted(cache, "no_table", ping);
  await untilHit(cache, count);
  pool.sent.length = 0;
  for (const read of [ping, count]) await read();
  assert.equal(pool.sent.filter((text) => text.includes("session()")).length, 0);
});

test("a table with no primary key serves only statements", async (t) => {
  const cache = rig.cache(t);
  for (const b of [2, 3]) {
    assert.deepEqual((await untilHit(cache, () => cache.pool.query("select b from pairs where a = 1"))).rows, [{ b }]);
    await rig.sql("update pairs set b = b + 1");
  }
  for (const read of [(pairs) => pairs.get(1), (pairs) => pairs.list()])
    await assert.rejects(read(cache.table("pairs")), /no primary key/);
});

test("a range of keys outlives other rows, with no query for its marks", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  const read = (reader) => reader.query("select count(*) from orders where id between $1 and 209", [200]);
  for (const change of ["insert into orders values (209, 9, 0)", "delete from orders where id = 209"]) {
    await assertOutlives(cache, read, changeOthers, await truth(read));
    const reader = cache.after(await rig.applied(change));
    assert.deepEqual(await traced(cache, () => read(reader)), { value: await truth(read), outcome: "miss" });
  }
  assert.ok(!pool.sent.some((text) => text.includes("read_set")));
});

test("the process keeps a result that has expired in Redis", async (t) => {
  const [cache, read] = [rig.cache(t), () => cache.query("select count(*) from brief")];
  await untilHit(cache, read);
  await sleep(1100);
  assert.equal((await traced(cache, read)).outcome, "hit");
});

test("a row that leaves while a miss is under way outdates its entry", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  for (const [id, step] of [
    [15, /read_set|sum\(rank\)/],
    [20, /sum\(rank\)/],
  ]) {
    await assertOutlives(cache, READS.query, changeOthers, await truth(READS.query));
    let token = await rig.applied("update orders set rank = rank + 1 where id = 5");
    pool.onceAnswered(step, async () => {
      token = await rig.applied(`delete from orders where id = ${id}`);
      await cache.after(token).query("select count(*) from orders");
    });
    await READS.query(cache.after(token));
    assert.deepEqual(await rig.sql("select from orders where id = $1", [id]), []);
    assert.deepEqual(await READS.query(cache.after(token)), await truth(READS.query));
  }
});

test("without its change set, or the right to read it, an entry is only outdated sooner", async (t) => {
  await rig.redis.command("acl", "setuser", "app", "on", ">pw", "~*", "&*", "+@all");
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool, redis: rig.redis.url.replace("//", "//app:pw@") });
  for (const loss of [
    ["del", "walcache:~changes:orders"],
    ["acl", "setuser", "app", "-zmscore"],
  ]) {
    await assertOutlives(cache, READS.query, changeOthers, await truth(READS.query));
    await rig.applied("update orders set rank = rank + 1 where id = 5");
    await rig.redis.command(...loss);
    const reader = cache.after(await changeOthers());
    pool.sent.length = 0;
    assert.deepEqual(await traced(cache, () => READS.query(reader)), {
      value: await truth(READS.query),
      outcome: "miss",
    });
    assert.equal(pool.sent.join().includes("read_set"), loss[0] === "del");
    await untilHit(cache, READS.query);
  }
});

test("a miss sends Postgres its statement and nothing else", async (t) => {
  const pool = recordingPool(t, rig.postgres.url);
  const cache = rig.cache(t, { postgres: pool });
  const text = "select * from recent where id = $1";
  await untilHit(cache, () => cache.pool.query(text, [0]));
  await untilHit(cache, () => cache.table("orders").list({ where: { id: 0 } }));
  pool.sent.length = 0;
  await cache.pool.query(text, [41]);
  await cache.query(text, [42]);
  await cache.table("orders").list({ where: { id: 1 } });
  assert.deepEqual([pool.sent.length, cache.lastMiss(text).reason], [3, "cold"]);
});

test("what cannot be cached is read from Postgres, and counted with its reason", async (t) => {
  const cache = rig.cache(t);
  for (const [reason, text, values] of [
    ["no_table", "select 1"],
    ["unmanaged", "select count(*) from orders where false and exists (select from unlisted)"],
    ["restricted", "select * from guarded"],
    ["locking", "select * from orders where id = 1 for update"],
    ["volatile", "select tenant() from orders where id = 1"],
    ["volatile", "select $1::date > '2001-01-01' from orders where id = 1", ["Today"]],
    ["volatile", "select date 'tomorrow' > '2001-01-01' from orders where id = 1"],
    ["volatile", "select $1::date[] from orders where id = 1", ["{n\\ow}"]],
    ["unsupported", "select E'\\n' from orders where id = 1"],
    ["too_large", "select repeat('x', 300) from orders"],
    ["too_large", `select 1 from orders where id = 1${" and true".repeat(8000)}`],
  ]) {
    const read = () => cache.query(text, values);
    assert.deepEqual(await untilCounted(cache, reason, read), await rig.sql(text, values), text);
    assert.deepEqual([(await traced(cache, read)).outcome, cache.lastMiss(text).reason], [reason, reason]);
  }
  assert.match(cache.lastMiss("select tenant() from orders where id = 1").detail, /tenant/);
  const serializable = rig.cache(t, {
    postgres: `${rig.postgres.url}?options=-c%20default_transaction_isolation%3Dserializable`,
  });
  await untilCounted(serializable, "transaction", READS.query);
  assert.equal(serializable.stats().hits, 0);
});

test("query refuses to write, with Redis or without, and Postgres's errors are the driver's", async (t) => {
  for (const cache of [rig.cache(t), rig.cache(t, { redis: null })]) {
    await assert.rejects(cache.query("insert into log default values"), TypeError);
    await assert.rejects(cache.query("select 1; commit; insert into log default values"), { code: "42601" });
    await assert.rejects(cache.query("select write_log()"), { code: "25006" });
    await assert.rejects(cache.query("with l as (insert into log default values) select"), { code: "25006" });
    await cache.query("select write_log() from orders for update").catch(() => {});
    await assert.rejects(cache.query("select 1 / (id - 1) from orders"), { code: "22012" });
  }
  assert.deepEqual(await rig.sql("select * from log"), []);
});

test("parameters, constants, the role and the settings each get their own entry, and comments do not", async (t) => {
  const cache = rig.cache(t);
  const text = "select $1::bytea as given from orders where id = 1";
  for (const values of [["\\x41"], [Buffer.from("\\x41")], [null], ["null"], [""]]) {
    assert.deepEqual(await untilHit(cache, () => cache.query(text, values)), await rig.sql(text, values));
  }
  for (const each of [
    "select 'a' as a, id from customers where id = 1 or name = 'today'",
    "select 'b' as a, id from customers where id = 3 or name = 'now'",
  ]) {
    assert.deepEqual(await untilHit(cache, () => cache.query(each)), await rig.sql(each));
    assert.equal((await traced(cache, () => cache.query(`/* trace 7 */ ${each}`))).outcome, "hit");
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

test("another process gets an entry from Redis, unless it has a hidden column, and no want has a value", async (t) => {
  const [one, other] = [rig.cache(t), rig.cache(t)];
  const hidden = (reader) =>
    reader.query("select * from people where secret <> 'hunter2' and secret <> $1", ["hunter3"]);
  assert.deepEqual(await untilHit(one, hidden), [{ id: 1, secret: "hunter1" }]);
  const shown = (reader) => reader.query("select id, 'shown' from people");
  await untilHit(one, shown);
  await untilHit(other, READS.row);
  const stored = async () => (await rig.redis.command("mget", ...(await rig.redis.command("keys", "*")))).join();
  await until(async () => (await stored()).includes("shown"));
  assert.deepEqual([(await traced(other, shown)).outcome, (await traced(other, hidden)).outcome], ["hit", "miss"]);
  assert.match(wants.join(), /from people where secret/);
  assert.doesNotMatch(wants.join() + (await stored()), /hunter/);
});

test("on random texts, the lexer finds the constants and comments that Postgres does", async () => {
  const marks = [
    "'",
    "''",
    "\\",
    "\\\\",
    '"',
    "$$",
    "$a$",
    "--",
    "/*",
    "*/",
    "\n",
    "\r",
    ";",
    " ",
    "7",
    "é",
    "E'",
    "Q",
  ];
  const noise = fc.array(fc.constantFrom(...marks), { maxLength: 4 }).map((parts) => parts.join(""));
  const between = (...pairs) =>
    fc.tuple(fc.constantFrom(...pairs), noise).map(([[open, close], inner]) => open + inner + close);
  const gap = fc.oneof(fc.constantFrom("", " "), between(["/*", "*/"], ["--", "\n"]));
  const number = fc.stringMatching(/^[0-9]{0,2}\.?[0-9]?(e-?[0-9])?$/);
  const value = fc.oneof(number, between(["'", "'"], ["E'", "'"], ["$$", "$$"], ["$a$", "$a$"], ["text'", "'"]));
  const item = fc.tuple(gap, value, gap, fc.oneof(fc.constant(""), between([' as "', '"'], [" a", ""])), gap);
  const texts = fc
    .array(item, { minLength: 1, maxLength: 3 })
    .map((items) => `select ${items.map((each) => each.join(""))}`);
  const client = await rig.postgres.pool.connect();
  const answer = (text) =>
    client.query({ text, rowMode: "array", queryMode: "extended" }).then(
      ({ fields, rows }) => [fields.map(({ name, dataTypeID }) => [name, dataTypeID]), rows],
      () => undefined,
    );
  let compared = 0;
  try {
    for (const sql of fc.sample(texts, { seed: SEED, numRuns: 1500 })) {
      const [{ text, constants }, expected] = [lex(sql), await answer(sql)];
      if (text === undefined || !expected) continue;
      const left = [...constants];
      const rebuilt = text.replace(/"[^"]*"|[A-Za-zé][\w$é]*|(''|1\.0|1)/g, (token, standIn) =>
        standIn === "''" ? `'${left.shift()[1].replaceAll("'", "''")}'` : standIn ? left.shift()[1] : token,
      );
      assert.deepEqual([await answer(rebuilt), left], [expected, []], `${JSON.stringify(sql)}, seed ${SEED}`);
      assert.ok(
        (await answer(text))[1][0].every((each) => ["", "1", "1.0"].includes(String(each))),
        text,
      );
      compared++;
    }
  } finally {
    client.release();
  }
  assert.ok(compared > 300, `only ${compared} texts were valid`);
});

test("the daemon is told how each statement fared", async () => {
  const statement = "select count(*) as counted from log where id <> 1";
  const counts = () => wants.flatMap((want) => JSON.parse(want).counts ?? []);
  const sum = (part) => counts().reduce((all, each) => all + (each.statement === statement ? (part(each) ?? 0) : 0), 0);
  assert.equal(await until(() => sum(({ hits }) => hits)), 1);
  for (const part of [({ misses }) => misses.cold, ({ misses }) => misses.no_plan, ({ postgres_ms }) => postgres_ms])
    assert.ok(sum(part) > 0, String(part));
  await until(async () => (await rig.daemon.command("top")).stdout.includes("as counted"));
});
