// Runs a statement in a transaction of its own, and then asks Postgres what it did.

import { escapeLiteral, type QueryResult } from "pg";
import type { Connection } from "./connections.js";
import { type Query, raw, type RawResult, sqlState } from "./raw.js";
import { parseSession, type Session, SESSION_SQL } from "./session.js";
import type { Effects, Statement } from "./statement.js";

export interface Lock {
  oid: number;
  mode: string;
  /** False for a partitioned table, or a view. */
  hasStorage: boolean;
}

export interface Inspection {
  /** On all relations but indexes. None unless they were asked for. */
  locks: Lock[];
  wrote: boolean;
  /** It names a function whose result does not follow from its arguments and the session alone. */
  callsVolatile: boolean;
  /** It names a function from outside Postgres itself that may write or change a setting. */
  callsUnknown: boolean;
  marker: string | null;
  session: Session;
}

export interface Inspecting {
  schema: string;
  withLocks: boolean;
  readOnly: boolean;
}

const NO_TRANSACTION = "25P01";

/** It names no catalog, whose lock would pass for one of the statement's. */
const LOCKS = `(
  SELECT coalesce(json_agg(json_build_object(
    'oid', relation::bigint, 'mode', mode, 'hasStorage', pg_relation_filenode(relation) IS NOT NULL)), '[]')
  FROM pg_lock_status() WHERE pid = pg_backend_pid() AND locktype = 'relation'
    AND (pg_identify_object('pg_class'::regclass, relation, 0)).type <> 'index')`;

function factsSql(schema: string, calls: readonly string[]): string {
  const functions = `FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE proname = ANY (ARRAY[${calls.map((name) => escapeLiteral(name)).join(", ")}]::name[])`;
  const isForeign = "pronamespace <> 'pg_catalog'::regnamespace";
  // A stable function in SQL or PL/pgSQL may read the clock, a setting, or other tables each time.
  const isUnknown = `${isForeign} AND (provolatile = 'v' OR provolatile = 's' AND lanname NOT IN ('c', 'internal'))`;
  const any = (condition: string): string =>
    calls.length > 0 ? `EXISTS (SELECT ${functions} AND ${condition})` : "false";
  return `json_build_object('wrote', pg_current_xact_id_if_assigned() IS NOT NULL, 'marker', (SELECT marker FROM ${schema}.marker),
    'callsVolatile', ${any("provolatile = 'v'")}, 'callsUnknown', ${any(isUnknown)})`;
}

async function orRollBack<T>(connection: Connection, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    await connection.run({ text: "ROLLBACK" }, {}).catch(() => undefined);
    throw error;
  }
}

/** With `readOnly`, a write by one of the statement's functions is an error. */
export function runUncached(
  connection: Connection,
  query: Query,
  effects: Effects,
  readOnly: boolean,
): Promise<QueryResult> {
  return readOnly && effects.writes && connection.isIdle
    ? runReadOnly(connection, query, effects)
    : connection.run(query, effects);
}

async function runReadOnly(connection: Connection, query: Query, { settings }: Effects): Promise<QueryResult> {
  await connection.run({ text: "BEGIN READ ONLY" }, {});
  const result = await orRollBack(connection, connection.run(query, { settings }));
  await connection.run({ text: "COMMIT" }, {});
  return result;
}

/** Gives no inspection if Postgres would not say. The statement runs once and is committed either way. */
export async function runAndInspect(
  connection: Connection,
  query: Query,
  statement: Statement,
  { schema, withLocks, readOnly }: Inspecting,
): Promise<{ result: RawResult; inspection?: Inspection }> {
  await connection.run({ text: readOnly ? "BEGIN READ ONLY" : "BEGIN" }, {});
  const result = await orRollBack(connection, connection.raw(query));
  const text = `SAVEPOINT walcache; SELECT ${withLocks ? LOCKS : "NULL"}; SELECT ${factsSql(schema, withLocks ? statement.calls : [])}, ${SESSION_SQL}; COMMIT`;
  try {
    const answers = (await connection.run(raw({ text }), {})) as unknown as QueryResult<string[]>[];
    const [locks, facts = "", session = ""] = answers.flatMap(({ rows }) => rows.flat());
    const inspection = {
      ...(JSON.parse(facts) as Inspection),
      locks: JSON.parse(locks ?? "[]") as Lock[],
      session: parseSession(session),
    };
    return { result, inspection };
  } catch (error) {
    try {
      if (sqlState(error) === undefined) throw error;
      await connection.run({ text: "ROLLBACK TO walcache; COMMIT" }, {});
      return { result };
    } catch (last) {
      await connection.run({ text: "ROLLBACK" }, {}).catch(() => undefined);
      // The commit may have gone through.
      connection.record(statement.effects, true);
      // With no transaction left, it was the first commit that failed.
      throw sqlState(last) === NO_TRANSACTION ? error : last;
    }
  }
}
