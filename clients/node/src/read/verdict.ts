import type { Inspection, Lock } from "../postgres/inspect.js";
import type { Effects, Statement } from "../postgres/statement.js";
import { cachesEveryColumn, type TableEntry, type Manifest } from "../protocol/manifest.js";
import type { FallbackReason } from "../stats.js";

/** What running a statement has shown. It holds until the manifest changes. */
export interface Verdict {
  /** Why its results are not cached, if they are not. */
  readonly reason?: FallbackReason;
  /** Sorted by name. */
  readonly tables: readonly TableEntry[];
  /** Whether each miss must look at the locks again, for a partition that the manifest does not have yet. */
  readonly isPartitioned: boolean;
  readonly effects: Effects;
}

export function uncacheable(reason: FallbackReason, effects: Effects): Verdict {
  return { reason, tables: [], isPartitioned: false, effects };
}

function reasonFor(tables: readonly TableEntry[], locks: readonly Lock[]): FallbackReason | undefined {
  if (locks.length === 0) return "no_table";
  if (locks.some(({ mode }) => mode !== "AccessShareLock")) return "locking";
  const isCovered = ({ oid }: Lock): boolean => tables.some(({ shape }) => oid === shape.oid || oid in shape.members);
  if (!locks.every(isCovered) || !tables.every(({ understood }) => understood)) return "unmanaged";
  const isRestricted = (table: TableEntry): boolean =>
    !cachesEveryColumn(table) || table.options.hash_key || !!table.row_security;
  return tables.some(isRestricted) ? "restricted" : undefined;
}

export function judge(manifest: Manifest, statement: Statement, inspection: Inspection): Verdict {
  const { locks, wrote, callsUnknown, callsVolatile } = inspection;
  const effects = wrote
    ? { ...statement.effects, writes: true }
    : callsUnknown
      ? statement.effects
      : statement.ownEffects;
  if (statement.reason ?? (callsVolatile || callsUnknown)) return uncacheable(statement.reason ?? "volatile", effects);
  const tables = [...manifest.tables.values()]
    .filter(({ shape }) => locks.some(({ oid }) => oid === shape.oid))
    .sort((one, other) => (one.name < other.name ? -1 : 1));
  const reason = wrote ? "locking" : reasonFor(tables, locks);
  if (reason) return uncacheable(reason, effects);
  return { tables, isPartitioned: locks.some(({ hasStorage }) => !hasStorage), effects };
}
