import { isArrayOf, isInteger, isString, membersOf } from "./json.js";
import type { Constant } from "./lexer.js";

/** The daemon's leave to cache a statement, under one catalog epoch. */
export interface Plan {
  readonly catalog: string;
  readonly tables: readonly string[];
  readonly shared: boolean;
  readonly ttl_ms: number;
  readonly max_size: number;
  readonly times: readonly number[];
  readonly keys: Readonly<Record<string, KeyRanges>>;
  readonly read_set: { tables: string[]; inputs: number[]; eager: boolean; scans: unknown } | null;
}

/** Every row of a table that the statement reads has its integer primary key in one of the ranges. */
export type KeyRanges = Readonly<{ column: string; ranges: readonly (readonly number[])[] }>;

export type Refusal = Readonly<{ catalog: string; refusal: string; detail: string }>;

/** As the driver sends it. Postgres reads a buffer in its binary format. */
export type Parameter = string | Buffer | null;

export type Values = Readonly<{ parameters: readonly Parameter[]; constants: readonly Constant[] }>;

const CLOCK_WORD = /(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])/i;

function isKeyRanges(value: unknown): value is KeyRanges {
  const { column, ranges } = Object(value) as KeyRanges;
  return isString(column) && isArrayOf(ranges, (range) => isArrayOf(range, isInteger));
}

export function parsePlan(text: string | null | undefined): Plan | Refusal | undefined {
  const plan = membersOf(text);
  const { format, catalog, refusal, detail, tables, shared, ttl_ms, max_size, times, keys, read_set } = plan;
  const { inputs, tables: marked } = Object(read_set) as Record<string, unknown>;
  if (format !== 1 || !isString(catalog)) return undefined;
  if ("refusal" in plan) return isString(refusal) && isString(detail) ? { catalog, refusal, detail } : undefined;
  const isPlan =
    isArrayOf(tables, isString) &&
    tables.length > 0 &&
    typeof shared === "boolean" &&
    isArrayOf([ttl_ms, max_size], isInteger) &&
    isArrayOf(times, isInteger) &&
    keys instanceof Object &&
    Object.values(keys).every(isKeyRanges) &&
    (read_set == null || (isArrayOf(inputs, isInteger) && isArrayOf(marked, isString)));
  return isPlan ? (plan as unknown as Plan) : undefined;
}

export function valueAt({ parameters, constants }: Values, place: number): [type: number, Parameter | undefined] {
  return place > 0 ? [0, parameters[place - 1]] : (constants[-place - 1] ?? [0, undefined]);
}

/** Whether Postgres may take one of the values from the clock. */
export function readsClock({ times }: Plan, values: Values): boolean {
  return times.some((place) => {
    const text = String(valueAt(values, place)[1]);
    // In an array or a range, quotes and backslashes may split the word.
    return CLOCK_WORD.test(text) || CLOCK_WORD.test(text.replace(/["\\]/g, ""));
  });
}

/** The first two arguments of `read_set`. */
export function readSetArguments({ inputs, scans }: NonNullable<Plan["read_set"]>, values: Values): string[] {
  const given = inputs.map((place) => valueAt(values, place));
  const texts = given.map((input) => (input[1] === null || isString(input[1]) ? input : null));
  return [JSON.stringify(scans), JSON.stringify(texts)];
}
