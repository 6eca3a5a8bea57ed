// Each way to reach Postgres, its outages, and the life of the process.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Redis } from "ioredis";
import pg from "pg";
import Cursor from "pg-cursor";
import { Cache } from "walcache";
import { freePort, settled, until } from "./support/process.mjs";
import {
  assertExact,
  forEachKind,
  openCache,
  READS,
  recordingPool,
  SHOP,
  SHOP_TABLES,
  traced,
  untilHit,
  withClient,
} from "./support/rig.mjs";
import {
  certificate,
  run,
  startDaemon,
  startPgBouncer,
  startPostgres,
  startRedis,
  startRelay,
} from "./support/servers.mjs";

const { cert, key } = await certificate();
const hba = `hostssl all bound all scram-sha-256
  hostnossl all bound all reject
  hostssl all plain all reject
  host all all all trust
  host replication all all trust`;
const [postgres, redis] = await Promise.all([
  startPostgres({ ssl: "on", ssl_cert_file: cert, ssl_key_file: key, hba }),
  startRedis(),
]);
await postgres.sql(
  `${SHOP} create role bound login password 'pw'; create role plain login; grant select on orders, customers to plain`,
);
const daemon = await startDaemon({ postgres: postgres.url, redis: redis.url, tables: SHOP_TABLES });
const standby = await startPostgres({ standbyOf: postgres });
const open = (t, url) => openCache(t, { postgres: url, redis: redis.url });
const direct = new Cache({ postgres: postgres.url });
const expected = await forEachKind((read) => read(direct)).finally(() => direct.close());

test("through PgBouncer in transaction mode, and with a role that may only select", async (t) => {
  for (const url of [await startPgBouncer(postgres), postgres.url.replace("postgres@", "plain@")]) {
    const cache = open(t, url);
    const reader = cache.after(await cache.token());
    assert.deepEqual(
      await Promise.all([1, 2, 3].map(() => forEachKind((read) => read(reader)))),
      Array(3).fill(expected),
    );
    assert.deepEqual(await forEachKind((read) => untilHit(cache, read)), expected);
    await assertExact(cache, postgres);
  }
});

test("sslmode and channel_binding mean what they do to pg, or if asked to libpq", async (t) => {
  const usesTls = async (login, host, query) => {
    const { pool } = open(t, `postgresql+psycopg://${login}@${host}:${postgres.port}/postgres?schema=public&${query}`);
    const result = pool.query("select ssl from pg_stat_ssl where pid = pg_backend_pid()");
    return result.then(
      ({ rows }) => rows[0].ssl,
      ({ code, message }) => code ?? message,
    );
  };
  for (const [login, host, query, outcome] of [
    ["postgres", "127.0.0.1", "", true],
    ["postgres", "127.0.0.1", "sslmode=disable", false],
    ["plain", "127.0.0.1", "", false],
    ["plain", "127.0.0.1", "sslmode=no-verify", "28000"],
    ["bound:pw", "127.0.0.1", "sslmode=allow&uselibpqcompat=true", true],
    ["bound:wrong", "127.0.0.1", "", "28P01"],
    ["bound:pw", "127.0.0.1", "channel_binding=require", true],
    ["postgres", "127.0.0.1", "channel_binding=require", "`channel_binding=require`, but the server does not offer it"],
    ["postgres", "localhost", `sslmode=verify-full&sslrootcert=${cert}`, true],
    ["postgres", "127.0.0.1", `sslmode=verify-ca&sslrootcert=${cert}&uselibpqcompat=true`, true],
    ["postgres", "127.0.0.1", `sslmode=verify-full&sslrootcert=${cert}`, "ERR_TLS_CERT_ALTNAME_INVALID"],
    ["postgres", "localhost", "sslmode=verify-full", "DEPTH_ZERO_SELF_SIGNED_CERT"],
    ["postgres", "localhost", "sslmode=require", "DEPTH_ZERO_SELF_SIGNED_CERT"],
    ["postgres", "localhost", "ssl=true", "DEPTH_ZERO_SELF_SIGNED_CERT"],
    ["postgres", "localhost", "sslrootcert=/no/such/file", "ENOENT"],
  ]) {
    assert.equal(await usesTls(login, host, query), outcome, `${login}@${host}?${query}`);
  }
});

test("of several hosts the primary is used, and a standby alone gives no hit", async (t) => {
  const cache = open(
    t,
    `postgres://postgres@127.0.0.1:${await freePort()},127.0.0.1:${standby.port},127.0.0.1:${postgres.port}/postgres`,
  );
  assert.deepEqual(await Promise.all([READS.row(cache), READS.query(cache)]), [expected.row, expected.query]);
  await forEachKind((read) => untilHit(cache, read));
  const lagging = open(t, standby.url);
  for (let round = 0; round < 3; round++) assert.deepEqual(await forEachKind((read) => read(lagging)), expected);
  assert.equal(lagging.stats().hits, 0);
  assert.equal(lagging.stats().fallbacks.unmanaged, 0);
});

test("lost connections, idle or held, do not end the process", async (t) => {
  const cache = open(t, `${postgres.url}?application_name=doomed`);
  const held = await cache.pool.connect();
  await READS.query(cache);
  await postgres.sql("select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name = 'doomed'");
  await until(() => cache.pool.idleCount === 0);
  await assert.rejects(held.query("select 1"));
  await assert.rejects(held.query(new Cursor("select 1")).read(1));
  held.release();
  await until(() => cache.pool.totalCount === 0);
  assert.deepEqual(await READS.query(cache), expected.query);
});

test("nor does one that is lost in the packet that opens it", async (t) => {
  let unsent = "";
  const port = await startRelay(postgres.port, (data, pass) => {
    unsent += data.toString("latin1");
    if (unsent.includes("57P01")) pass(unsent);
  });
  const url = `postgres://postgres@127.0.0.1:${port}/postgres?sslmode=disable&application_name=stillborn`;
  const kill = "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'stillborn'";
  for (const given of [url, recordingPool(t, url)]) {
    unsent = "";
    const killed = until(() => unsent.endsWith("Z\0\0\0\x05I")).then(() => postgres.sql(kill));
    await Promise.all([assert.rejects(open(t, given).pool.query("show all"), /not queryable/), killed]);
  }
});

test("nor does a cursor that throws as it is sent", async (t) => {
  const { pool } = open(t, postgres.url);
  const cursor = Object.assign(new Cursor("select 1"), { submit: () => assert.fail("unfit") });
  await withClient(pool, (client) => assert.rejects(settled(client.query(cursor).read(1)), /unfit/));
  await until(() => pool.totalCount === 0);
});

test("making a cache connects to nothing, and bad options are refused", async (t) => {
  const cache = openCache(t, { postgres: `postgres://127.0.0.1:${await freePort()}`, redis: redis.url });
  assert.equal(cache.pool.totalCount, 0);
  await assert.rejects(READS.row(cache), { code: "ECONNREFUSED" });
  const prefixed = new Redis({ lazyConnect: true, keyPrefix: "a:" });
  for (const options of [
    { postgres: undefined },
    { postgres: new pg.Client() },
    { redis: {} },
    { redis: prefixed },
    { local: "1MB" },
    { locale: 1 },
    { allowStale: "1s" },
  ]) {
    assert.throws(() => new Cache({ postgres: postgres.url, ...options }), /must be|without|no option/);
  }
});

test("close lets the process exit, whether Redis is up, gone or hung", async (t) => {
  const hung = await startRedis();
  await hung.freeze();
  const program = `const cache = new (require("walcache").Cache)({ postgres: process.argv[1], redis: process.argv[2] });
    cache.table("orders").get(5).then(async ({ id }) => (await cache.close(), await cache.close(), console.log(id)));`;
  const outputs = [
    redis.url,
    hung.url,
    `redis://127.0.0.1:${await freePort()}`,
    `redis+sentinel://127.0.0.1:${hung.port}/main`,
  ].map((url) =>
    run(process.execPath, ["-e", program, postgres.url, url], {
      cwd: import.meta.dirname,
      timeout: 30_000,
      signal: t.signal,
    }),
  );
  assert.deepEqual(await Promise.all(outputs), Array(4).fill({ stdout: "5\n", stderr: "" }));
});

test("with Postgres gone only reads that allow staleness go on, and after a failover exact ones hit again", async (t) => {
  const url = `postgres://postgres@127.0.0.1:${postgres.port},127.0.0.1:${standby.port}/postgres`;
  const [cache, lenient] = [open(t, url), openCache(t, { postgres: url, redis: redis.url, allowStale: 30_000 })];
  await forEachKind((read) => untilHit(cache, read));
  await untilHit(cache, () => READS.query(cache.exact()));
  await untilHit(lenient, () => READS.query(lenient.exact()));
  await postgres.stop();
  assert.deepEqual(await traced(cache, () => forEachKind((read) => read(cache))), { value: expected, outcome: "hit" });
  assert.deepEqual(await traced(lenient, () => READS.query(lenient.exact())), {
    value: expected.query,
    outcome: "hit",
  });
  await assert.rejects(READS.query(cache.exact()));

  await Promise.all([daemon.stop(), standby.sql("select pg_promote()")]);
  await standby.sql("update customers set name = 'Promoted' where id = 1");
  assert.equal((await READS.query(cache.exact()))[0].name, "Promoted");
  await startDaemon({ postgres: standby.url, redis: redis.url, tables: SHOP_TABLES, max_staleness: "2s" });
  await assertExact(cache, standby);
});
