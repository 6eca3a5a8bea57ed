import type { Connection, Session, Source } from "../postgres/connection.js";
import type { Query } from "../postgres/raw.js";
import { type Entry, isUntouched, marksToCheck, parseEntry, type RawResult } from "../protocol/entry.js";
import type { Fresh } from "../protocol/fresh.js";
import { isArrayOf, isString, membersOf } from "../protocol/json.js";
import { keyMarks } from "../protocol/key-marks.js";
import { type Plan, readSetArguments, type Values } from "../protocol/plan.js";
import { type Flight, SingleFlight } from "../sharing.js";
import type { Found } from "./consistency.js";
import type { Shape } from "./plans.js";
import type { Store, Unusable } from "./store.js";

/** One statement with its values, in one session. `key` has no tag. */
export type Lookup = Values & Readonly<{ key: string; shape: Shape; plan: Plan; session: Session; isExact: boolean }>;

/** No entry counts. `freshes` were read before the statement that will make one. */
export type Missing = Readonly<{ freshes: readonly Fresh[]; outdatedBy?: readonly string[] }>;

type MarksByTable = Record<string, unknown>;

type Loaded = { result: RawResult; isTooLarge?: boolean; isOfOtherSession?: boolean };

/** Finds and stores the results of planned statements, in the process and in Redis. */
export class Entries {
  readonly #flights = new SingleFlight<Loaded>();
  /** Stored on a cold miss, and not asked for since. */
  readonly #unread = new WeakSet<Entry>();

  constructor(
    private readonly store: Store,
    private readonly schema: string,
  ) {}

  async look(lookup: Lookup, maxAgeMs: number): Promise<Found<Entry> | Missing | Unusable> {
    const { store } = this;
    const { key, plan } = lookup;
    const kept = store.local?.get(key) as Entry | undefined;
    if (kept && this.#unread.delete(kept)) lookup.shape.reuse.noteSecondRead();
    const own = kept && (await this.#check(lookup, kept, await store.freshes(plan.tables, maxAgeMs)));
    if (typeof own === "string" || (own && "value" in own)) return own;

    const tag = store.tagOf(key);
    const stored = plan.shared && store.read([], tag, [key + tag]);
    const [freshes, read] = await Promise.all([store.freshes(plan.tables, 0), stored]);
    const text = (typeof read === "object" && read.values[0]) || "";
    const entry = text ? parseEntry(text) : undefined;
    // Among many processes, it is mostly another that reads an entry again.
    if (entry && !kept) lookup.shape.reuse.noteSecondRead();
    const other = await this.#check(lookup, entry?.id === kept?.id ? undefined : entry, freshes);
    if (typeof other === "string") return other;
    if (!("value" in other)) return { ...own, ...other };
    this.#keep(key, entry as Entry, text);
    return other;
  }

  /** The statement under way for that entry, if a read on `source` may wait for it. */
  flightFor(key: string, source: Source): Flight<Loaded> | undefined {
    const flight = this.#flights.get(key);
    if (!flight || (source.isHeld && flight.beganAt === Infinity)) return undefined;
    return performance.now() - flight.beganAt < this.store.settings.max_staleness_ms ? flight : undefined;
  }

  /** Lets other reads of the entry wait for `work`. It has not begun while it waits for a connection. */
  start(key: string, source: Source, work: (connection: Connection) => Promise<Loaded>): Flight<Loaded> {
    const flight = { beganAt: Infinity } as Flight<Loaded>;
    flight.result = source.use((connection) => ((flight.beganAt = performance.now()), work(connection)));
    return this.#flights.add(key, flight);
  }

  /** The order is stamps, read set, statement: a change that either of the last two missed is then past the stamps. */
  async fill(connection: Connection, query: Query, lookup: Lookup, { freshes, outdatedBy }: Missing): Promise<Loaded> {
    const { key, plan, shape } = lookup;
    if (outdatedBy) shape.backoff.outdated(freshes.map(({ stamp }) => stamp).join(), performance.now());
    const known = this.#keyMarks(lookup);
    const marks = { ...(await this.#readSet(connection, lookup, known, !outdatedBy)), ...known };
    const began = performance.now();
    const { fields, rows } = await connection.raw(query);
    const postgresMs = (shape.postgresMs = performance.now() - began);
    shape.backoff.stored();

    let bytes = 0;
    for (const row of rows) for (const value of row) bytes += Buffer.byteLength(value ?? "") + 4;
    if (bytes > plan.max_size) return { result: { fields, rows }, isTooLarge: true };
    const dependencies = plan.tables.map((table, at) => {
      const { identity, stamp } = freshes[at] as Fresh;
      return { table, identity, stamp, marks: isArrayOf(marks[table], isString) ? marks[table] : undefined };
    });
    const entry = { id: Math.random(), fields, rows, dependencies, postgresMs };
    const text = JSON.stringify(entry);
    if (!outdatedBy) {
      this.#unread.add(entry);
      shape.reuse.noteNewEntry();
    }
    this.#keep(key, entry, text);
    if (plan.shared) this.store.set(key + this.store.tagOf(key), text, plan.ttl_ms);
    return { result: entry };
  }

  #keyMarks(lookup: Lookup): MarksByTable {
    const salt = this.store.manifest?.salt;
    if (!salt || !this.store.checksMarks) return {};
    const all = Object.entries(lookup.plan.keys).map(([table, keys]) => [table, keyMarks(keys, lookup, salt)] as const);
    return Object.fromEntries(all.filter(([, marks]) => marks));
  }

  async #readSet(connection: Connection, lookup: Lookup, known: MarksByTable, isCold: boolean): Promise<MarksByTable> {
    const { read_set } = lookup.plan;
    if (!read_set || !(read_set.eager || lookup.shape.takesReadSets) || !this.store.checksMarks) return {};
    // An explicit list outlives other rows from its first read. A whole application's reads would pay too much.
    const needsAll = read_set.eager && !lookup.isExact;
    if (!needsAll && isCold && !lookup.shape.reuse.isLikely) return {};
    const tables = read_set.tables.filter(
      (table) => !Object.hasOwn(known, table) && (needsAll || this.store.isWritten(table)),
    );
    if (tables.length === 0) return {};
    const call = `SELECT ${this.schema}.read_set($1::text, $2::text, $3::text)`;
    const values = [...readSetArguments(read_set, lookup), JSON.stringify(tables)];
    // A timeout, say, which ends the caller's transaction if there is one.
    const failed = (error: Error) => (connection.transaction === "none" ? null : Promise.reject(error));
    return membersOf(await connection.value(call, values).catch(failed));
  }

  #keep(key: string, entry: Entry, text: string): void {
    const values = entry.rows.length * (entry.fields.length + 2);
    this.store.keep(key, entry, 2 * text.length + 24 * values);
  }

  async #check({ plan, session, shape }: Lookup, entry: Entry | undefined, freshes: Missing["freshes"] | Unusable) {
    if (typeof freshes === "string") return freshes;
    if (freshes.some(({ scope, catalog }) => scope !== session.scope || catalog !== plan.catalog)) return "not_fresh";
    if (!entry) return { freshes };
    const checks = plan.tables.map(async (table, at) => {
      const [dependency, fresh] = [entry.dependencies[at], freshes[at] as Fresh];
      if (dependency?.table !== table || dependency.identity !== fresh.identity) return table;
      const before = dependency.stamp;
      if (before === fresh.stamp) return undefined;
      shape.takesReadSets = true;
      this.store.noteWritten(table);
      const members = marksToCheck(dependency, fresh);
      if (!members || !isUntouched(members, await this.store.scores(table, members), before, fresh.stamp)) return table;
      // This spares the next hit the question, and keeps the entry inside the change set's span.
      dependency.stamp = fresh.stamp;
    });
    const outdatedBy = (await Promise.all(checks)).filter(isString);
    return outdatedBy.length > 0 ? { freshes, outdatedBy } : { freshes, value: entry, postgresMs: entry.postgresMs };
  }
}
