// The process in which the overload benchmark runs the Node reader, or `pg` alone. It takes and answers one command a line.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { Cache } from "walcache";

const { port, redis, local, pool: max, callers } = JSON.parse(process.argv[2]);
const postgres = new pg.Pool({ host: "127.0.0.1", port, user: "postgres", max });
const cache = redis && new Cache({ postgres, redis, local });
const items = cache?.table("items");
const firstRow = (text) => async (n) => (await (cache?.pool ?? postgres).query(text, [n])).rows[0];
const reads = {
  scan: firstRow("select min(v) as v from items where v >= $1"),
  row: items?.get ?? firstRow("select * from items where id = $1"),
  list: items
    ? async (n) => (await items.list({ where: { shelf: n } }))[0]
    : firstRow("select * from items where shelf = $1 order by id"),
  statement: firstRow("select v from items where shelf = $1"),
};
const knownKey = () => 1 + Math.floor(Math.random() * 50);
let [underWay, outcomes] = [0, {}];

async function scan(key) {
  underWay++;
  const row = await reads.scan(key).catch(() => undefined);
  if (row) assert.equal(row.v, key);
  outcomes[row ? "served" : "failed"]++;
  underWay--;
}

const commands = {
  async run({ kinds, first, count, at_once, rows }) {
    let next = first;
    const readInTurn = async () => {
      for (let n; (n = next++) < first + count;) {
        const kind = kinds[n % kinds.length];
        const key = kind.startsWith("known_") ? knownKey() : n;
        assert.equal((await reads[kind.replace("known_", "")](key))?.v, key <= rows ? key : undefined);
      }
    };
    await Promise.all(Array.from({ length: at_once }, readInTurn));
  },

  /** Reads arrive on time, however slowly earlier ones are served. Those under way at the end count next time. */
  async offer({ rate, seconds }) {
    const began = performance.now();
    outcomes = { served: 0, failed: 0 };
    for (let n = 0; n < rate * seconds; n++) {
      const early = began + (1000 * n) / rate - performance.now();
      if (early > 0) await sleep(early);
      if (underWay < callers) void scan(knownKey());
    }
    return { rate: (1000 * outcomes.served) / (performance.now() - began), failed: outcomes.failed };
  },

  collect() {
    globalThis.gc();
    return process.memoryUsage().heapUsed;
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, given] = JSON.parse(line);
  console.log(JSON.stringify((await commands[action](given)) ?? null));
}
