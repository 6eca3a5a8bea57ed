import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { digest } from "../dist/protocol/digest.js";
import { isUntouched, marksToCheck } from "../dist/protocol/entry.js";
import { covers, isValidForRows, parseFresh, parsePosition } from "../dist/protocol/fresh.js";
import { hintHolds, parseHint } from "../dist/protocol/hint.js";
import { memberPrefixes, splitRow } from "../dist/protocol/json.js";
import { keyMarks } from "../dist/protocol/key-marks.js";
import { bucketTag, hintId, rowKey, encodeTableName } from "../dist/protocol/keys.js";
import { lex } from "../dist/protocol/lexer.js";
import { combine, formatToken, parseToken, TokenSequence } from "../dist/protocol/token.js";
import { splitWants } from "../dist/protocol/want.js";
import { Backoff } from "../dist/read/backoff.js";

const load = (name) => JSON.parse(readFileSync(new URL(`../../../docs/${name}-vectors.json`, import.meta.url)));
const vectors = load("protocol");

test("table names, digests and row keys match the vectors", () => {
  for (const table of vectors.table_names) assert.equal(encodeTableName(table), table.spelled);
  for (const each of vectors.digests) assert.equal(digest(each.texts), each.digest);
  for (const { pattern, parts, key, tag } of vectors.row_keys)
    assert.deepEqual([rowKey(pattern, parts), bucketTag(key)], [key, tag]);
});

test("the marks of keys match the vectors", () => {
  for (const { keys, parameters, salt, marks } of vectors.key_marks) {
    // The driver declares no types, so these are given as constants.
    const ranges = keys.ranges.map((range) => range.map((place) => -place));
    assert.deepEqual(keyMarks({ ...keys, ranges }, { parameters: [], constants: parameters }, salt) ?? null, marks);
  }
});

test("the lexer matches the vectors", () => {
  for (const { sql, text, constants } of load("lexer").cases) {
    const lexed = lex(sql);
    assert.deepEqual(typeof lexed === "string" ? null : lexed, text && { text, constants }, sql);
  }
});

test("fresh keys are valid for rows as the vectors say", () => {
  const { manifest, cases } = vectors.fresh_keys;
  const table = { ...manifest, version: String(manifest.version) };
  for (const { value, position, token, is_valid_for_rows: expected } of cases) {
    const fresh = parseFresh(value, parsePosition(position));
    assert.equal(!!fresh && isValidForRows(fresh, table) && covers(fresh, token && parseToken(token)), expected, value);
  }
});

test("a position key extends a fresh key only if it has the same marker", () => {
  const reaches = (position) => covers(parseFresh("1 7 a 10 1 e 8 c", parsePosition(position)), parseToken("1-a-20"));
  assert.deepEqual(["1 a 20 c", "1 a 1f c", "1 b 20 c", "2 a 20 c", null].map(reaches), [
    true,
    false,
    false,
    false,
    false,
  ]);
});

test("a changed table leaves an entry alone only if its change set spans the stamps without one of its marks", () => {
  const dependency = { stamp: "10", marks: ["from:c", "m"] };
  const members = marksToCheck(dependency, { epoch: "e", stamp: "20" });
  assert.deepEqual(members, ["to:e", "from:c", "m"]);
  for (const [scores, expected] of [
    [["32", "16", null], true],
    [["33", "0", "16"], true],
    [["31", "16", null], false],
    [[null, "16", null], false],
    [["32", "17", null], false],
    [["32", null, null], false],
    [["32", "16", "17"], false],
  ]) {
    assert.equal(isUntouched(members, scores, "10", "20"), expected, String(scores));
  }
  for (const stamp of ["f", "20000000000000"]) assert.equal(marksToCheck(dependency, { stamp }), undefined);
});

test("a token is the safe position, raised after a write and lowered while nothing commits", () => {
  const sequence = new TokenSequence();
  for (const [answer, own, position, alteredAt] of [
    ["a 10 20 s1", {}, 0x10n, -1n],
    ["a 30 40 s1", {}, 0x20n, -1n],
    ["a 30 50 s2", { wrote: true }, 0x50n, -1n],
    ["a 30 60 s3", {}, 0x50n, -1n],
    ["a 70 80 s4", { wrote: true, altered: true }, 0x80n, 0x80n],
    ["b 5 6 s4", {}, 0x5n, -1n],
  ]) {
    assert.deepEqual(sequence.next(answer, own), { marker: answer[0], position, alteredAt }, answer);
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
    assert.deepEqual(
      [`walcache:~hint:${hintId({ name: table, version }, lookup, values)}`, bucketTag(key)],
      [key, tag],
    );
    const names = Object.keys(JSON.parse(row));
    const columns = splitRow(row, memberPrefixes(names));
    assert.ok(hintHolds(parseHint(JSON.stringify(hint)), names, columns));
    assert.ok(!hintHolds(hint, names, columns.with(1, '"other"')));
    assert.equal(parseHint(JSON.stringify({ ...hint, format: 1 })), undefined);
  }
});

test("wants are split at 64 KiB, and one that cannot be is left out", () => {
  const keys = Array.from({ length: 300 }, (_, n) => [`${n}${"é".repeat(500)}`]);
  const wants = splitWants([...keys, ["x".repeat(65536)]], (keys) => ({ table: "t", keys }));
  assert.ok(wants.every((want) => Buffer.byteLength(want) <= 65536));
  assert.deepEqual(
    wants.flatMap((want) => JSON.parse(want).keys),
    keys,
  );
});

test("after 64 entries with no hit, only trials and repeated values use the cache", () => {
  const backoff = new Backoff();
  const admitted = (from, count) =>
    Array.from({ length: count }, (_, n) => backoff.admits(String(from + n), 0) && (backoff.stored(), true)).filter(
      Boolean,
    ).length;
  assert.deepEqual([admitted(0, 64), admitted(64, 160), admitted(0, 224)], [64, 10, 224]);
  backoff.hit();
  assert.equal(admitted(1000, 64), 64);
});

test("each eight changes that outdate entries with no hit between double the pause, up to 8 s", () => {
  const backoff = new Backoff();
  let stamps = 0;
  const outdated = (changes) => {
    for (let entry = 0; entry < 3 * changes; entry++) backoff.outdated(String(entry % 3 ? stamps : ++stamps), 0);
  };
  outdated(7);
  backoff.hit();
  outdated(7);
  assert.ok(backoff.admits("", 0));
  outdated(1);
  for (const pause of [1000, 2000, 4000, 8000, 8000]) {
    assert.deepEqual([backoff.admits("", pause - 1), backoff.admits("", pause)], [false, true]);
    outdated(8);
  }
});
