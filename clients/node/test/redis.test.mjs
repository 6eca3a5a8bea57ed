// Each way to reach Redis, and its outages. Every test has a daemon of its own name, on one Postgres.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Cluster, Redis } from "ioredis";
import { connector } from "../dist/redis/connect.js";
import { parseRedisUrl } from "../dist/url/redis.js";
import { freePort, until } from "./support/process.mjs";
import {
  assertExact,
  assertOutlives,
  CHANGE_ALL,
  forEachKind,
  openCache,
  READS,
  SHOP,
  SHOP_TABLES,
  traced,
  untilCounted,
  untilHit,
} from "./support/rig.mjs";
import { certificate, startDaemon, startPostgres, startRedis, startRelay } from "./support/servers.mjs";

const postgres = await startPostgres();
await postgres.sql(SHOP);
const CONFINED_USER = "app on >p@ss %R~* %W~*:~query:* &*:~want +mget +pttl +zmscore +set +publish".split(" ");
let daemons = 0;

/** Starts a daemon, and gives a function that opens caches on it. */
async function daemonOn(t, redis, settings) {
  const name = `daemon${++daemons}`;
  const daemon = await startDaemon({ postgres: postgres.url, redis, name, tables: SHOP_TABLES, ...settings });
  t.after(() => daemon.stop());
  return (options) => openCache(t, { postgres: postgres.url, redis, name, ...options });
}

/** Every kind of read hits, before a change and after it. */
async function assertServes(t, cache) {
  const truth = () => forEachKind((read) => read(openCache(t, { postgres: postgres.url })));
  assert.deepEqual(await forEachKind((read) => untilHit(cache, read)), await truth());
  await postgres.sql(CHANGE_ALL);
  const [reader, expected] = [cache.after(await cache.token()), await truth()];
  assert.deepEqual(await forEachKind((read) => read(reader)), expected);
  assert.deepEqual(await forEachKind((read) => untilHit(cache, () => read(reader))), expected);
  await assertExact(cache, postgres);
  const changeOthers = async () => {
    await postgres.sql("update orders set rank = rank - 1 where id = 2");
    const token = await cache.token();
    await untilHit(cache, () => cache.after(token).query("select count(*) from customers"));
    return token;
  };
  await assertOutlives(cache, READS.list, changeOthers, expected.list);
}

async function clusterOf(...ranges) {
  const buses = await Promise.all(ranges.map(freePort));
  const nodes = await Promise.all(buses.map((bus) => startRedis(["cluster-enabled yes", `cluster-port ${bus}`])));
  for (const [at, node] of nodes.entries()) {
    await node.command("cluster", "addslotsrange", ...ranges[at]);
    await node.command("cluster", "set-config-epoch", at + 1);
  }
  for (const node of nodes.slice(1)) await node.command("cluster", "meet", "127.0.0.1", nodes[0].port, buses[0]);
  for (const node of nodes)
    await until(async () => (await node.command("cluster", "info")).includes("cluster_state:ok"));
  return nodes;
}

test("TLS with a confined user, and a certificate that is not trusted", async (t) => {
  const [{ cert, key }, port] = [await certificate(), await freePort()];
  const redis = await startRedis([
    `tls-port ${port}`,
    `tls-cert-file ${cert}`,
    `tls-key-file ${key}`,
    `tls-ca-cert-file ${cert}`,
  ]);
  await redis.command("acl", "setuser", ...CONFINED_USER, "+select");
  const open = await daemonOn(t, `${redis.url}/3`);
  const url = (host, more) => `rediss://app:p%40ss@${host}:${port}/3?cert=${cert}&key=${key}${more}`;
  await assertServes(t, open({ redis: url("localhost", `&cacert=${cert}`), local: 1 << 20 }));
  for (const more of [`&cacert=${cert}&verify=ca`, "&ssl_cert_reqs=CERT_NONE"])
    await untilHit(open({ redis: url("127.0.0.1", more) }), READS.row);
  for (const untrusted of [url("localhost", ""), url("127.0.0.1", `&cacert=${cert}`)]) {
    assert.equal((await traced(open({ redis: untrusted }), READS.row)).outcome, "redis_down");
  }
});

test("a socket that fails twice, as one closed during its TLS handshake can, does not end the process", async (t) => {
  const client = await connector(parseRedisUrl((await startRedis()).url))(new AbortController().signal);
  t.after(() => client.disconnect());
  for (const message of ["first", "second"]) assert.doesNotThrow(() => client.stream.emit("error", new Error(message)));
});

test("Sentinel, and a failover after which the old primary lives on", async (t) => {
  const primary = await startRedis(["repl-diskless-sync-delay 0"]);
  const replica = await startRedis([`replicaof 127.0.0.1 ${primary.port}`]);
  await until(async () => (await replica.command("info", "replication")).includes("master_link_status:up"));
  const sentinel = await startRedis([`sentinel monitor main 127.0.0.1 ${primary.port} 1`], { sentinel: true });
  const url = `redis+sentinel://127.0.0.1:${await freePort()},127.0.0.1:${sentinel.port}/main`;
  const cache = (await daemonOn(t, url, { max_staleness: "8s" }))();
  await assertServes(t, cache);
  // The sentinel can then neither demote the old primary nor close its connections.
  await primary.command("acl", "setuser", "default", "-slaveof", "-replicaof", "-client|kill");
  await until(() => sentinel.command("sentinel", "failover", "main").catch(() => false));
  await until(
    async () => (await sentinel.command("sentinel", "get-master-addr-by-name", "main"))[1] === String(replica.port),
  );
  await until(async () => (await primary.command("pubsub", "channels", "*:~want")).length === 0);
  // Only a want that reaches the new primary can get this statement a plan.
  assert.deepEqual(await untilHit(cache, () => cache.query("select id from orders where id > 999")), []);
  await assertExact(cache, postgres);
});

test("Cluster, by its URL and by a client of the user's, and the loss of a node", async (t) => {
  const nodes = await clusterOf([0, 8000], [8001, 16383]);
  const open = await daemonOn(t, nodes[0].url);
  const client = new Cluster([{ host: "127.0.0.1", port: nodes[1].port }]).on("error", () => {});
  t.after(() => client.disconnect());
  for (const node of nodes) await node.command("acl", "setuser", ...CONFINED_USER, "+cluster|slots");
  const cache = open({ redis: nodes[0].url.replace("//", "//app:p%40ss@"), local: 1 << 20 });
  await assertServes(t, cache);
  await assertServes(t, open({ redis: client }));
  const ids = Array.from({ length: 50 }, (_, n) => n + 1);
  const read = () => cache.table("orders").getMany(ids);
  const rows = await untilHit(cache, read);
  await nodes[1].stop();
  assert.deepEqual(await untilCounted(cache, "redis_down", read), rows);
});

test("the one Cluster node in the URL may die", async (t) => {
  const [[first], bus] = [await clusterOf([0, 16383]), await freePort()];
  const second = await startRedis(["cluster-enabled yes", `cluster-port ${bus}`]);
  await first.command("config", "set", "repl-diskless-sync-delay", 0, "repl-ping-replica-period", 1);
  await first.command("cluster", "meet", "127.0.0.1", second.port, bus);
  const id = await first.command("cluster", "myid");
  await until(() => second.command("cluster", "replicate", id).catch(() => false));
  const open = await daemonOn(t, `${first.url},127.0.0.1:${second.port}`);
  await until(async () => (await first.command("cluster", "slots"))[0].length === 4);
  const cache = open({ redis: first.url, local: 0 });
  await untilHit(cache, READS.row);
  await first.stop();
  await untilCounted(cache, "redis_down", READS.row);
  await second.command("cluster", "failover", "takeover");
  await untilHit(cache, READS.row);
});

test("a sharded Redis behind one address", async (t) => {
  // The proxy hides that it is a Cluster, which still refuses an MGET across slots.
  const [node] = await clusterOf([0, 16383]);
  const hide = (data) => data.toString("latin1").replace("mode\r\n$7\r\ncluster", "mode\r\n$10\r\nstandalone");
  const port = await startRelay(node.port, (data, pass) => pass(hide(data)));
  await assertServes(t, (await daemonOn(t, `redis://127.0.0.1:${port}`))());
});

test("while Redis hangs or is gone, reads do not wait for it, and they hit again once it is back", async (t) => {
  let redis = await startRedis();
  const open = await daemonOn(t, redis.url);
  const client = new Redis(redis.url).on("error", () => {});
  t.after(() => client.disconnect());
  const caches = [open({ local: 0 }), open({ redis: client, local: 0 })];
  const expected = await forEachKind((read) => untilHit(caches[0], read));
  await forEachKind((read) => untilHit(caches[1], read));
  const mget = t.mock.method(client, "mget");
  const outages = [
    [redis.freeze, redis.thaw],
    [() => redis.stop(), async () => (redis = await startRedis([], { port: redis.port }))],
  ];
  for (const [begin, end] of outages) {
    await begin();
    mget.mock.resetCalls();
    for (const cache of [...caches, open()]) {
      assert.deepEqual(await traced(cache, () => forEachKind((read) => read(cache))), {
        value: expected,
        outcome: "redis_down",
      });
    }
    assert.equal(
      mget.mock.calls.filter(({ arguments: [keys] }) => keys.length > 1).length,
      1,
      "only probes follow the first failure",
    );
    await end();
    for (const cache of caches) assert.deepEqual(await forEachKind((read) => untilHit(cache, read)), expected);
  }
});
