import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { digest } from "../dist/protocol/digest.js";
import { refusal, parseFresh, stampsOf } from "../dist/protocol/fresh.js";
import { hintHolds, parseHint } from "../dist/protocol/hint.js";
import { memberPrefixes, splitRow } from "../dist/protocol/json.js";
import { bucketTag, hintKey, rowKey, spellTable } from "../dist/protocol/keys.js";
import { groupKey, listKey, memberDigest } from "../dist/protocol/list.js";
import { combine, formatToken, parseToken } from "../dist/protocol/token.js";
import { listWants, rowWants } from "../dist/protocol/want.js";
import { Backoff } from "../dist/read/backoff.js";

const vectors = JSON.parse(readFileSync(new URL("../../../docs/protocol-vectors.json", import.meta.url)));

test("table names, digests and row keys match the vectors", () => {
  for (const table of vectors.table_names) assert.equal(spellTable(table), table.spelled);
  for (const each of vectors.digests) assert.equal(digest(each.texts), each.digest);
  for (const each of vectors.member_digests) assert.equal(memberDigest(each.row), each.digest);
  for (const { pattern, parts, key, tag } of vectors.row_keys)
    assert.deepEqual([rowKey(pattern, parts), bucketTag(key)], [key, tag]);
});

test("fresh keys vouch as the vectors say", () => {
  const { manifest, cases } = vectors.fresh_keys;
  for (const { value, token, own_bound, vouches_for_rows, stamps } of cases) {
    const expected = { ...manifest, version: String(manifest.version), hasOwnBound: own_bound };
    const fresh = parseFresh(value);
    const vouches = !refusal(fresh, expected, token && parseToken(token));
    assert.deepEqual(
      [vouches, (vouches && stampsOf(fresh, expected)) || null],
      [vouches_for_rows, stamps],
      `${value} after ${token}`,
    );
  }
});

test("tokens are read as the vectors say, and combine into one that asks for both", () => {
  for (const { text, valid } of vectors.tokens) assert.equal(parseToken(text) !== undefined, valid, text);
  const both = (...texts) => formatToken(combine(...texts.map(parseToken)));
  assert.deepEqual(
    [both("1-a-f", "1-a-10"), both("1-a-10", "1-a-f"), both("1-a-f", "1-b-f")],
    ["1-a-10", "1-a-10", "1-0-0"],
  );
});

test("hints match the vectors, and fail for a row that has changed", () => {
  for (const { table, version, lookup, values, key, tag, row, hint } of vectors.hints) {
    assert.deepEqual([hintKey("walcache", table, version, lookup, values), bucketTag(key)], [key, tag]);
    const names = Object.keys(JSON.parse(row));
    const columns = splitRow(row, memberPrefixes(names));
    assert.ok(hintHolds(parseHint(JSON.stringify(hint)), names, columns));
    assert.ok(!hintHolds(hint, names, columns.with(1, '"other"')));
    assert.equal(parseHint(JSON.stringify({ ...hint, format: 1 })), undefined);
  }
});

test("list keys match the vectors", () => {
  for (const { table, groupings, list: given, key, group_key, tag } of vectors.lists) {
    const list = { where: {}, order_by: [], limit: null, offset: 0, ...given };
    const group = groupKey("walcache", table, groupings, list) ?? null;
    assert.deepEqual([listKey("walcache", table, list), group, bucketTag(group ?? key)], [key, group_key, tag]);
  }
});

test("wants match the vectors", () => {
  for (const want of vectors.wants) {
    const tableEntry = { name: want.table, settings: {}, options: {} };
    const made = want.list ? listWants(tableEntry, want.list) : rowWants(tableEntry, want.by, want.keys);
    assert.deepEqual(
      made.map((text) => JSON.parse(text)),
      [want],
    );
  }
});

test("wants are split at 64 KiB, and none is made where the daemon takes none", () => {
  const tableEntry = { name: "t", settings: {}, options: {} };
  const keys = Array.from({ length: 300 }, (_, n) => [`${n}${"é".repeat(500)}`]);
  const wants = rowWants(tableEntry, undefined, keys);
  assert.ok(wants.every((want) => Buffer.byteLength(want) <= 65536));
  assert.deepEqual(
    wants.flatMap((want) => JSON.parse(want).keys),
    keys,
  );
  assert.deepEqual(rowWants({ ...tableEntry, settings: { wants: false } }, undefined, keys), []);
});

test("eight changes that outdate entries with no hit between pause storing for five seconds", () => {
  const backoff = new Backoff();
  let stamps = 0;
  const outdated = (changes) => {
    for (let entry = 0; entry < 3 * changes; entry++) backoff.outdated("a", String(entry % 3 ? stamps : ++stamps), 0);
  };
  outdated(7);
  backoff.hit("a");
  outdated(7);
  assert.ok(!backoff.isPaused("a", 0));
  outdated(1);
  assert.deepEqual(
    [backoff.isPaused("a", 4999), backoff.isPaused("a", 5000), backoff.isPaused("b", 0)],
    [true, false, false],
  );
});
