import type { Connection, Session, Source } from "../postgres/connection.js";
import type { Query } from "../postgres/raw.js";
import { type Entry, isUntouched, marksToCheck, parseEntry, type RawResult } from "../protocol/entry.js";
import type { Fresh } from "../protocol/fresh.js";
import { isArrayOf, isString, membersOf } from "../protocol/json.js";
import { type Plan, readSetArguments, type Values } from "../protocol/plan.js";
import type { Found } from "./consistency.js";
import type { Shape } from "./plans.js";
import type { Store, Unusable } from "./store.js";

/** One statement with its values, in one session. `key` has no tag. */
export type Lookup = Values & Readonly<{ key: string; shape: Shape; plan: Plan; session: Session }>;

/** No entry counts. `freshes` were read before the statement that will make one. */
type Missing = Readonly<{ freshes: readonly Fresh[]; outdatedBy?: readonly string[] }>;

type Loaded = { result: RawResult; isTooLarge?: boolean; isOfOtherSession?: boolean };

/** A statement on its way to Postgres. `beganAt` is later than any time while it waits for a connection. */
type Flight = { beganAt: number; loaded: Promise<Loaded> };

/** Finds and stores the results of planned statements, in the process and in Redis. */
export class Entries {
  readonly #flights = new Map<string, Flight>();

  constructor(
    private readonly store: Store,
    private readonly schema: string,
  ) {}

  async look(lookup: Lookup, maxAgeMs: number): Promise<Found<Entry> | Missing | Unusable> {
    const { store } = this;
    const { key, plan } = lookup;
    const kept = store.local?.get(key) as Entry | undefined;
    const own = kept && (await this.#check(lookup, kept, await store.freshes(plan.tables, maxAgeMs)));
    if (typeof own === "string" || (own && "value" in own)) return own;

    const tag = store.tagOf(key);
    const [freshes, read] = await Promise.all([
      store.freshes(plan.tables, 0),
      plan.shared && store.read([], tag, [key + tag]),
    ]);
    const text = (typeof read === "object" && read.values[0]) || "";
    const entry = text ? parseEntry(text) : undefined;
    const other = await this.#check(lookup, entry?.expiresAt === kept?.expiresAt ? undefined : entry, freshes);
    if (typeof other === "string") return other;
    if (!("value" in other)) return { ...own, ...other };
    this.#keep(key, entry as Entry, text);
    return other;
  }

  /** The statement under way for that entry, if a read on `source` may wait for it. */
  flightFor({ key }: Lookup, source: Source): Flight | undefined {
    const flight = this.#flights.get(key);
    if (!flight || (source.isHeld && flight.beganAt === Infinity)) return undefined;
    return performance.now() - flight.beganAt < this.store.settings.max_staleness_ms ? flight : undefined;
  }

  /** The pool may hand out a connection in another session than the key's. `runUncached` then reads on that. */
  load(
    source: Source,
    query: Query,
    lookup: Lookup,
    missing: Missing,
    runUncached: (on: Connection) => Promise<RawResult>,
  ): Flight {
    const { key, session, shape } = lookup;
    if (missing.outdatedBy) shape.backoff.outdated(missing.freshes.map(({ stamp }) => stamp).join(), performance.now());
    const flight = { beganAt: Infinity } as Flight;
    flight.loaded = source.use(async (connection) => {
      flight.beganAt = performance.now();
      const own = await connection.session(session.scope);
      const isSame = own.digest === session.digest && own.marker === session.marker && !own.refusal;
      return isSame
        ? this.#fill(connection, query, lookup, missing)
        : { result: await runUncached(connection), isOfOtherSession: true };
    });
    this.#flights.set(key, flight);
    const forget = (): unknown => this.#flights.get(key) === flight && this.#flights.delete(key);
    flight.loaded.then(forget, forget);
    return flight;
  }

  /** The order is stamps, read set, statement: a change that either of the last two missed is then past the stamps. */
  async #fill(connection: Connection, query: Query, lookup: Lookup, { freshes }: Missing): Promise<Loaded> {
    const { key, plan, shape } = lookup;
    const marks = await this.#readSet(connection, lookup);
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
    const entry = { fields, rows, dependencies, postgresMs, expiresAt: Date.now() + plan.ttl_ms };
    const text = JSON.stringify(entry);
    this.#keep(key, entry, text);
    if (plan.shared) this.store.set(key + this.store.tagOf(key), text, plan.ttl_ms);
    return { result: entry };
  }

  async #readSet(connection: Connection, lookup: Lookup): Promise<Record<string, unknown>> {
    const { read_set } = lookup.plan;
    if (!read_set || !(read_set.eager || lookup.shape.takesReadSets) || !this.store.checksMarks) return {};
    const call = `SELECT ${this.schema}.read_set($1::text, $2::text)`;
    // A timeout, say, which ends the caller's transaction if there is one.
    const failed = (error: Error) => (connection.transaction === "none" ? null : Promise.reject(error));
    return membersOf(await connection.value(call, readSetArguments(read_set, lookup)).catch(failed));
  }

  #keep(key: string, entry: Entry, text: string): void {
    const values = entry.rows.length * (entry.fields.length + 2);
    this.store.keep(key, entry, 2 * text.length + 24 * values);
  }

  async #check(lookup: Lookup, entry: Entry | undefined, freshes: Missing["freshes"] | Unusable) {
    if (typeof freshes === "string") return freshes;
    if (freshes.some(({ scope }) => scope !== lookup.session.scope)) return "not_fresh";
    if (!entry || entry.expiresAt < Date.now()) return { freshes };
    const checks = lookup.plan.tables.map(async (table, at) => {
      const [dependency, fresh] = [entry.dependencies[at], freshes[at] as Fresh];
      if (dependency?.table !== table || dependency.identity !== fresh.identity) return table;
      const before = dependency.stamp;
      if (before === fresh.stamp) return undefined;
      lookup.shape.takesReadSets = true;
      const members = marksToCheck(dependency, fresh);
      if (!members || !isUntouched(members, await this.store.scores(table, members), before, fresh.stamp)) return table;
      // This spares the next hit the question, and keeps the entry inside the change set's span.
      dependency.stamp = fresh.stamp;
    });
    const outdatedBy = (await Promise.all(checks)).filter(isString);
    return outdatedBy.length > 0 ? { freshes, outdatedBy } : { freshes, value: entry, postgresMs: entry.postgresMs };
  }
}
