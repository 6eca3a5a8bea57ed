// A statement's stored result, and the rule by which it is still Postgres's answer.

import type { FieldDef } from "pg";
import type { Fresh } from "./fresh.js";
import { isArrayOf, isInteger, isString, membersOf } from "./json.js";

/** Goes into every entry's key, and must change with the form below. */
export const ENTRY_KIND = "node 2";

/** A result as Postgres sent it. It can be stored and shared, since each caller parses its own copy. */
export interface RawResult {
  fields: FieldDef[];
  rows: (string | null)[][];
}

/** A table as it was before the statement ran. With no `marks`, it was read whole. */
export type Dependency = { table: string; identity: string; stamp: string; marks?: string[] };

export interface Entry extends RawResult {
  readonly dependencies: Dependency[];
  readonly postgresMs: number;
  /** Tells a copy in Redis from another entry of the same read. */
  readonly id: number;
}

function isDependency(value: unknown): value is Dependency {
  const { table, identity, stamp, marks = [] } = Object(value) as Dependency;
  return isArrayOf([table, identity, stamp], isString) && isArrayOf(marks, isString);
}

function isField(value: unknown): value is FieldDef {
  const { name, dataTypeID, format } = Object(value) as FieldDef;
  return isString(name) && isInteger(dataTypeID) && format === "text";
}

export function parseEntry(text: string | null | undefined): Entry | undefined {
  const entry = membersOf(text);
  const { dependencies, postgresMs, id, fields, rows } = entry;
  if (!isArrayOf(dependencies, isDependency) || !isArrayOf(fields, isField)) return undefined;
  const isRow = (row: unknown): row is unknown[] =>
    Array.isArray(row) && row.length === fields.length && row.every((value) => value === null || isString(value));
  const isEntry = isArrayOf(rows, isRow) && typeof postgresMs === "number" && typeof id === "number";
  return isEntry ? (entry as unknown as Entry) : undefined;
}

/** For a table that has changed: the members of its change set that may show the change to be to other rows. */
export function marksToCheck({ stamp, marks }: Dependency, fresh: Fresh): string[] | undefined {
  const now = parseInt(fresh.stamp, 16);
  // Scores are doubles.
  return marks && parseInt(stamp, 16) < now && Number.isSafeInteger(now) ? [`to:${fresh.epoch}`, ...marks] : undefined;
}

/** Whether the change set spans the two stamps, and has no change since the first that left one of `members`. */
export function isUntouched(members: string[], scores: (string | null)[], before: string, now: string): boolean {
  const since = parseInt(before, 16);
  return members.every((member, at) => {
    if (scores[at] == null) return at > 0 && !member.startsWith("from:");
    return at === 0 ? Number(scores[at]) >= parseInt(now, 16) : Number(scores[at]) <= since;
  });
}
