// The driver is the oracle: whatever a read gives, from the cache or not, is what `pg` gives for the same row.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import fc from "fast-check";
import pg from "pg";
import { until } from "./support/process.mjs";
import { recordingPool, startRig, traced, untilHit } from "./support/rig.mjs";
import { arraysOf, OWN_TYPES, VALUES } from "./support/values.mjs";

process.env.TZ = "America/St_Johns";
const SEED = Number(process.env.SEED ?? 1);
const ROWS = 16;

// A table for each type, so that one that cannot be rebuilt does not hide the others.
const TYPES = Object.keys(VALUES);
const tableOf = (type) => `of_${TYPES.indexOf(type)}`;
const schema = TYPES.map((type) => `create table ${tableOf(type)} (id int primary key, one ${type}, many ${type}[]);`);
const rig = await startRig(OWN_TYPES + schema.join(""), {
  tables: Object.fromEntries(TYPES.map((type) => [tableOf(type), {}])),
});

/** The first half of the rows have a value in `one`, and the second half an array in `many`. */
const IDS = Array.from({ length: 2 * ROWS }, (_, id) => id);
for (const type of TYPES) {
  const sample = (arbitrary) =>
    fc.sample(fc.option(arbitrary, { freq: 10 }), { seed: SEED, numRuns: ROWS }).map((value) => value?.toString());
  const none = Array(ROWS).fill(null);
  await rig.sql(
    `insert into ${tableOf(type)} select id, one::${type}, many::${type}[] from unnest($1::int[], $2::text[], $3::text[]) u (id, one, many)`,
    [IDS, [...sample(VALUES[type]), ...none], [...none, ...sample(arraysOf(type))]],
  );
}
const keys = TYPES.flatMap((type) => IDS.map((id) => `walcache:${tableOf(type)}:${id}`));
await until(async () => (await rig.redis.command("exists", ...keys)) === keys.length, "every row to be cached");

/** Unlike `deepEqual`, this holds two invalid dates to be equal. */
const exact = (value) => inspect(value, { depth: null, maxStringLength: null });

/** Compares every row with the driver's, and gives the types that had a value or an array that was not a hit. */
async function compareRows(t, options) {
  const pool = recordingPool(t, rig.postgres.url, options);
  const cache = rig.cache(t, { postgres: pool });
  const undecodable = { one: [], many: [] };
  for (const type of TYPES) {
    const { rows } = await pool.query(`select * from ${tableOf(type)} order by id`);
    for (const [column, ids] of [
      ["one", IDS.slice(0, ROWS)],
      ["many", IDS.slice(ROWS)],
    ]) {
      const { outcome } = await until(async () => {
        const read = await traced(cache, () => cache.table(tableOf(type)).getMany(ids));
        assert.equal(exact(read.value), exact(ids.map((id) => rows[id])), `${type}, seed ${SEED}`);
        return /^(hit,?)?(undecodable)?$/.test(read.outcome) && read;
      }, `${type} to be cached`);
      if (outcome !== "hit") undecodable[column].push(type);
    }
  }
  return undecodable;
}

const PARSED_ARRAYS =
  `bool int2 int4 int8 oid float4 float8 numeric money text varchar char(40) bytea uuid date time timetz timestamp
  timestamptz interval json jsonb inet cidr macaddr point numrange`.split(/\s+/);
const TAGGED = { getTypeParser: (oid) => (text) => `${oid} ${text}` };

test("with the driver's parsers, all but composites and arrays that it leaves as text are hits", async (t) => {
  assert.deepEqual(await compareRows(t), {
    one: ["pair"],
    many: TYPES.filter((type) => !PARSED_ARRAYS.includes(type)),
  });
});

test("custom parsers get the type and the exact text that Postgres would send", async (t) => {
  // Without its lower bounds, which the cache does not have.
  const types = { getTypeParser: (oid) => (text) => `${oid} ${text.replace(/^(\[-?\d+:-?\d+\])+=/, "")}` };
  const { one, many } = await compareRows(t, { types });
  assert.deepEqual(
    [one, many],
    [
      ["json", "jsonb", "pair"],
      ["json", "jsonb", "pair"],
    ],
  );
  assert.deepEqual((await compareRows(t, { types: TAGGED })).many, TYPES);
});

test("in another time zone, a timestamptz is a hit only for a parser that gives the instant", async (t) => {
  const options = "-c timezone=Asia/Kolkata";
  assert.deepEqual((await compareRows(t, { options })).one, ["tstzrange", "tstzmultirange", "pair"]);
  const { one } = await compareRows(t, { options, types: TAGGED });
  assert.deepEqual(one, ["timestamptz", "json", "jsonb", "tstzrange", "tstzmultirange", "deadline", "pair"]);
});

test("under other output settings, the types that they shape come from Postgres", async (t) => {
  const options = "-c datestyle=German -c intervalstyle=iso_8601 -c bytea_output=escape -c extra_float_digits=0";
  const { one } = await compareRows(t, { options, types: TAGGED });
  assert.ok(["int8", "numeric", "text", "uuid", "time"].every((type) => !one.includes(type)));
});

test("a parser that is set later, globally or on each client, applies to hits", async (t) => {
  const pool = recordingPool(t, rig.postgres.url).on("connect", (client) => client.setTypeParser(20, BigInt));
  const cache = rig.cache(t, { postgres: pool });
  const read = () => cache.table(tableOf("cents")).getMany(IDS.slice(0, ROWS));
  assert.ok((await untilHit(cache, read)).some(({ one }) => typeof one === "bigint"));
  const usual = pg.types.getTypeParser(23);
  pg.types.setTypeParser(23, (text) => `#${text}`);
  t.after(() => pg.types.setTypeParser(23, usual));
  assert.equal((await untilHit(cache, read))[1].id, "#1");
});

test("a query's hit is exact for every type, whatever the parsers and the session", async (t) => {
  const text = `select * from ${TYPES.map(tableOf).reduce((all, table) => `${all} join ${table} using (id)`)} order by id`;
  const options = "-c timezone=Asia/Kolkata -c intervalstyle=iso_8601 -c join_collapse_limit=1";
  for (const types of [undefined, TAGGED]) {
    const pool = recordingPool(t, rig.postgres.url, { options, types });
    const cache = rig.cache(t, { postgres: pool });
    const { rows } = await untilHit(cache, () => cache.pool.query({ text, rowMode: "array" }));
    const expected = await pool.query({ text, rowMode: "array" });
    assert.deepEqual(rows.flat().map(exact), expected.rows.flat().map(exact));
  }
});
