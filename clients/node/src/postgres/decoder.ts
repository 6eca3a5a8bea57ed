// Turns a cached row into what the driver gives for it, by rebuilding Postgres's text for the driver's own parsers.
// The JSON does not always determine that text. It is then used only with a parser that ignores what is missing.

import { isDeepStrictEqual } from "node:util";
import { hasText, jsonOf, textOf } from "../protocol/forms.js";
import { memberPrefixes, splitRow } from "../protocol/json.js";
import { type Column, type Form, KEYLESS_ROWS, type TableEntry } from "../protocol/manifest.js";
import { OTHER_ZONE } from "./access.js";
import type { ColumnType, ManifestCopy } from "./manifest-copy.js";
import type { Parser, Row, Types } from "./raw.js";

/** Two texts that are cached as the same JSON. `null` is SQL's. */
type Ambiguity = readonly [string, string | null];

const JSON_NULL: Ambiguity = ["null", null];
const LOWER_BOUNDS: Ambiguity = ["[0:0]={NULL}", "{NULL}"];
const JSON_NESTING: Ambiguity = ["{{1,NULL}}", '{"[1,null]"}'];
const JSON_NULL_ELEMENT: Ambiguity = ['{"null"}', "{NULL}"];
const ZONE: Ambiguity = ["2001-02-03 09:35:06+05:30", "2001-02-03 04:05:06+00"];
const ZONE_IN_ARRAY: Ambiguity = [`{"${ZONE[0]}"}`, `{"${ZONE[1]}"}`];

/** Their text depends on the `search_path`, or is not what their form says. */
const UNKNOWABLE =
  /^(?:record|int2vector|oidvector|reg(?:class|type|proc|procedure|oper|operator|collation|config|dictionary))$/;

/** What a parser must ignore in values that are not null. `undefined` if no parser can give them exactly. */
function ambiguities(form: Form, type: ColumnType | undefined, differing: Set<string>): Ambiguity[] | undefined {
  if (!type || !hasText(form)) return undefined;
  if (type.parts.some((part) => differing.has(part) || UNKNOWABLE.test(part))) return undefined;
  const element = typeof form === "string" ? undefined : form.array.element;
  const found = element ? [LOWER_BOUNDS, ...(element === "json" ? [JSON_NESTING, JSON_NULL_ELEMENT] : [])] : [];
  if (!differing.has(OTHER_ZONE) || !type.parts.includes("timestamptz")) return found;
  return (element ?? form) === "timestamp_tz" ? [...found, element ? ZONE_IN_ARRAY : ZONE] : undefined;
}

function ignores(parser: Parser, [one, other]: Ambiguity): boolean {
  try {
    return isDeepStrictEqual(parser(one), other === null ? null : parser(other));
  } catch {
    return false;
  }
}

const UNDECODABLE = Symbol("undecodable");

class ColumnDecoder {
  readonly name: string;
  readonly #form: Form;
  readonly #oid: number;
  readonly #ambiguities: Ambiguity[] | undefined;
  #checked?: { parser: Parser; forValues: boolean; forNull: boolean };

  constructor({ name, form, type_oid }: Column, { columnTypes }: ManifestCopy, differing: Set<string>) {
    this.name = name;
    this.#form = form;
    this.#oid = columnTypes[type_oid]?.base ?? type_oid;
    this.#ambiguities = ambiguities(form, columnTypes[type_oid], differing);
  }

  /** Throws if the JSON is damaged, or the parser throws. */
  decode(json: string, types: Types): unknown {
    const isNull = json === "null";
    if (isNull && this.#form !== "json") return null;
    if (!this.#ambiguities) return UNDECODABLE;
    // Asked each time, as the driver does, since a parser may be set at any moment.
    const parser = types.getTypeParser(this.#oid, "text");
    if (this.#checked?.parser !== parser) {
      const forValues = this.#ambiguities.every((ambiguity) => ignores(parser, ambiguity));
      this.#checked = { parser, forValues, forNull: this.#form === "json" && ignores(parser, JSON_NULL) };
    }
    if (isNull) return this.#checked.forNull ? null : UNDECODABLE;
    return this.#checked.forValues || json === "[]" ? parser(textOf(this.#form, json)) : UNDECODABLE;
  }
}

export class RowDecoder {
  readonly names: readonly string[];
  readonly #prefixes: string[];
  readonly #columns: ColumnDecoder[];
  readonly #absent: { at: number; form: Form; part: number }[];
  readonly #types: Types;
  /** Copying it defines each column as an own property, so that one named `__proto__` can then be assigned. */
  readonly #emptyRow: Row;

  /** `differing` has the types whose text in the reader's session is not the text that cached rows are made from. */
  constructor({ shape, requires }: TableEntry, copy: ManifestCopy, differing: Set<string>) {
    const cached = shape.columns.filter((column) => column.cached);
    const key = requires?.includes(KEYLESS_ROWS) ? shape.primary_key : [];
    this.#columns = cached.map((column) => new ColumnDecoder(column, copy, differing));
    this.names = cached.map(({ name }) => name);
    const places = cached.map(({ name, form }, at) => ({ at, form, part: key.indexOf(name) }));
    this.#absent = places.filter(({ part }) => part >= 0);
    this.#prefixes = memberPrefixes(this.names.filter((name) => !key.includes(name)));
    this.#types = copy.types;
    this.#emptyRow = Object.fromEntries(this.names.map((name) => [name, null]));
  }

  /** The JSON text of each column, unless the row is damaged. `key` found it, and gives the columns that it lacks. */
  split(row: string, key: readonly string[]): string[] | undefined {
    const values = splitRow(row, this.#prefixes);
    for (const { at, form, part } of this.#absent) values?.splice(at, 0, jsonOf(form, key[part] ?? ""));
    return values;
  }

  /** A new row, which shares nothing with any other. */
  decode(values: readonly string[] | undefined): Row | "cold" | "undecodable" {
    if (!values) return "cold";
    const row = { ...this.#emptyRow };
    try {
      let index = 0;
      for (const column of this.#columns) {
        const value = column.decode(values[index++] as string, this.#types);
        if (value === UNDECODABLE) return "undecodable";
        row[column.name] = value;
      }
      return row;
    } catch {
      return "cold";
    }
  }
}
