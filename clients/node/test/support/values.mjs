// For each built-in type, text that Postgres accepts for it.

import fc from "fast-check";

const oneOf = fc.constantFrom;
const int = (min, max) => fc.integer({ min, max });
const join = (strings, ...parts) => fc.tuple(...parts).map((values) => String.raw(strings, ...values));
const orOdd = (usual, ...odd) => fc.oneof({ arbitrary: usual, weight: 4 }, oneOf(...odd));
const pad = (arbitrary, width) => arbitrary.map((n) => String(n).padStart(width, "0"));
const digits = (alphabet, minLength, maxLength = minLength) =>
  fc.string({ unit: oneOf(...alphabet), minLength, maxLength });
const hex = (length) => digits("0123456789abcdef", length);

const text = orOdd(
  fc.string({ unit: oneOf(..."ab T\"\\'{}[](),:;\n\t\x01\x7fž🙂\u2028") }),
  "",
  "NULL",
  "null",
  "+00:00",
);
const float = (arbitrary) => orOdd(arbitrary.map(String), "NaN", "Infinity", "-Infinity", "-0");
const numeric = orOdd(join`${fc.bigInt()}.${digits("0019", 0, 25)}`, "NaN", "Infinity", "1.10");
const day = join`${pad(fc.oneof(int(1900, 2100), int(1, 12000)), 4)}-${int(1, 12)}-${int(1, 28)}`;
const clock = join`${int(0, 23)}:${int(0, 59)}:${int(0, 59)}.${digits("0159", 1, 6)}`;
const zone = oneOf("+00", "+05:30", "-08");
const coordinate = fc.double({ min: -1e6, max: 1e6, noNaN: true }).map((x) => (Math.abs(x) < 1e-9 ? 0 : x));
const point = join`(${coordinate},${coordinate})`;
const document = orOdd(
  fc.jsonValue({ maxDepth: 2 }).map((value) => JSON.stringify(value, null, 1)),
  ' {"a" : 1.10, "a": [12345678901234567890, "}\\\\"]} ',
  '{"__proto__": {"x": 1}}',
  "null",
  "[]",
);
const range = (low, high) => orOdd(join`${oneOf("[", "(")}${low},${high}${oneOf("]", ")")}`, "empty", "(,)");
const moments = [join`1999-01-01 ${clock}${zone}`, join`2030-06-01 ${clock}${zone}`];

const RANGES = {
  int4: range(int(-9, 0), int(2, 9)),
  int8: range(int(-9, 0), oneOf("9007199254740993")),
  num: range(oneOf("-1.10"), int(0, 9)),
  date: range(oneOf("1999-01-01"), oneOf("2030-06-01", "infinity")),
  ts: range(...moments),
  tstz: range(...moments),
};

export const VALUES = {
  bool: oneOf("t", "f"),
  int2: int(-32768, 32767),
  int4: fc.integer(),
  int8: fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }),
  oid: fc.nat(),
  xid: fc.nat(),
  xid8: fc.nat(),
  cid: fc.nat(),
  tid: join`(${fc.nat()},${int(0, 99)})`,
  float4: float(fc.float()),
  float8: float(fc.double()),
  numeric,
  money: join`${fc.integer()}.${int(0, 99)}`,
  text,
  varchar: text,
  "char(40)": text,
  name: text,
  '"char"': oneOf("a", '"', "\\", " "),
  bytea: fc.uint8Array().map((bytes) => `\\x${Buffer.from(bytes).toString("hex")}`),
  uuid: fc.uuid(),
  date: orOdd(day, "infinity", "-infinity", "0044-03-15 BC"),
  time: orOdd(clock, "24:00"),
  timetz: join`${clock}${zone}`,
  timestamp: orOdd(join`${day} ${clock}`, "infinity", "0044-03-15 12:00 BC"),
  timestamptz: orOdd(join`${day} ${clock}${zone}`, "-infinity", "0044-03-15 12:00+00 BC"),
  interval: join`${int(-99, 99)} months ${int(-99, 99)} days ${oneOf("-", "")}${clock}`,
  json: document,
  jsonb: document,
  jsonpath: oneOf("$.a[*] ? (@ > 1)", '$."x y"'),
  xml: oneOf("<a b='1'>ž</a>", "text"),
  inet: fc.oneof(fc.ipV4(), oneOf("::1", "2001:db8::/64")),
  cidr: oneOf("10.0.0.0/8", "2001:db8::/32"),
  macaddr: hex(12),
  macaddr8: hex(16),
  "bit(5)": digits("01", 5),
  varbit: digits("01", 0, 9),
  point,
  line: join`{1,${coordinate},${coordinate}}`,
  lseg: join`[${point},${point}]`,
  box: join`${point},${point}`,
  path: join`[${point},${point},${point}]`,
  polygon: join`(${point},${point},${point})`,
  circle: join`<${point},${int(0, 9)}>`,
  tsvector: oneOf("a:1 'b c':2A", ""),
  tsquery: oneOf("a & !b", "'a b' <-> c"),
  pg_lsn: join`${hex(3)}/${hex(8)}`,
  pg_snapshot: oneOf("10:20:10,14"),
  ...Object.fromEntries(Object.entries(RANGES).map(([name, values]) => [`${name}range`, values])),
  ...Object.fromEntries(Object.entries(RANGES).map(([name, values]) => [`${name}multirange`, join`{${values}}`])),
  mood: oneOf("glad", "so so", "NULL"),
  cents: fc.integer(),
  deadline: join`${day} ${clock}${zone}`,
  pair: oneOf("(1,a)", '(,"b c")'),
};

/** The types in `VALUES` that are not built in. */
export const OWN_TYPES = `create type mood as enum ('glad', 'so so', 'NULL'); create domain amount as bigint;
  create domain cents as amount; create domain deadline as timestamptz; create type pair as (n int, word text);`;

/** Arrays of one or two dimensions, with nulls, and sometimes with other lower bounds than 1. */
export function arraysOf(type) {
  const delimiter = type === "box" ? ";" : ",";
  const element = fc.option(
    VALUES[type].map((value) => `"${String(value).replace(/["\\]/g, "\\$&")}"`),
    { nil: "NULL" },
  );
  const braces = (items, length) => fc.array(items, length).map((all) => `{${all.join(delimiter)}}`);
  const two = { minLength: 2, maxLength: 2 };
  return fc.oneof(
    braces(element, { maxLength: 3 }),
    braces(braces(element, two), two),
    join`[0:1]=${braces(element, two)}`,
  );
}
