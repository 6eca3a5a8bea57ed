import type { QueryResult } from "pg";
import type { Connection, Session, Source } from "../postgres/connection.js";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { parseResult, prepareParameters, type Query, raw, wantsPlainResult } from "../postgres/raw.js";
import { sha256, short } from "../protocol/digest.js";
import { ENTRY_KIND } from "../protocol/entry.js";
import type { Position } from "../protocol/fresh.js";
import { type Plan, readsClock } from "../protocol/plan.js";
import { type Miss, reasonOf } from "../stats.js";
import type { Demand } from "./consistency.js";
import type { Context } from "./context.js";
import type { Lookup, Missing } from "./entries.js";
import type { Shape } from "./plans.js";
import type { Statement } from "./statements.js";

/** `pool` passes any statement on, `query` refuses a write, and `list` is SQL of the reader's own. */
type Call = "pool" | "query" | "list";

/** Sends a statement to the cache if the daemon's plan allows it, and otherwise to Postgres as the driver would. */
export function send(context: Context, source: Source, query: Query, demand: Demand, call: Call): Promise<QueryResult> {
  const statement = context.statements.of(query.text);
  if (!statement || !wantsPlainResult(query)) return source.use((connection) => connection.run(query));
  const read = (source: Source) => new StatementRead(context, source, query, statement, demand, call).run();
  return !source.isHeld && context.connections.hasHooks ? source.use(read) : read(source);
}

class StatementRead {
  readonly #arrivedAt = performance.now();
  #session?: Session;
  #shape?: Shape;

  constructor(
    private readonly context: Context,
    private readonly source: Source,
    private query: Query,
    private readonly statement: Statement,
    private readonly demand: Demand,
    private readonly call: Call,
  ) {}

  async run(): Promise<QueryResult> {
    const lookup = await this.#prepare();
    const answer = "key" in lookup ? await this.#serve(lookup) : lookup;
    if ("rows" in answer) return answer;
    const began = performance.now();
    const result = await this.source.use((connection) => this.#runOn(connection, this.query));
    if (this.#shape) this.#shape.postgresMs = performance.now() - began;
    this.#count(answer, this.#shape?.postgresMs);
    return result;
  }

  /** Asking for the session costs a statement, so whatever rules a hit out without it comes first. */
  async #prepare(): Promise<Lookup | Miss> {
    const { follower, store, consistency } = this.context;
    const { source, statement } = this;
    if (!statement.lexed) return { reason: "unsupported" };
    if (source.transaction === "closed") return { reason: "transaction" };
    if (!store.link.exists) return { reason: "unmanaged" };
    // If the manifest cannot be read, the statement itself may still work.
    if (!follower.copy && source.transaction === "none") await follower.recent(source).catch(() => undefined);
    if (!store.manifest?.salt) return (follower.refresh(), { reason: "unmanaged" });
    const likely = source.likelySession;
    if (likely) this.#assume(likely);
    if (!store.isWorthAsking(this.#shape?.postgresMs ?? 0)) return { reason: "redis_down" };
    const position = await store.position();
    if (typeof position === "string") return (follower.refresh(), { reason: position });
    if (consistency.isStalled(this.demand, this.#arrivedAt)) return { reason: "token" };

    let session = likely?.scope === position.scope ? likely : await source.session(position.scope);
    let plan = await this.#planIn(session, position);
    if ("reason" in plan && !statement.isPlanned) return plan;

    const { constants, textDigest, constantsDigest } = statement.lexed;
    const parameters = prepareParameters(this.query.values);
    const values = JSON.stringify(parameters) + constantsDigest;
    this.query = { ...this.query, values: parameters };
    if ("tables" in plan && !this.#shape?.backoff.admits(values, this.#arrivedAt)) return { reason: "backed_off" };
    const actual = await source.session(position.scope);
    if (actual !== session) plan = await this.#planIn((session = actual), position);
    if ("reason" in plan) return plan;
    if (readsClock(plan, { parameters, constants })) return { reason: "volatile", detail: "a value names the clock" };
    // Only the last part has no fixed form, so no two lists join into one text.
    const id = sha256([store.manifest.salt, ENTRY_KIND, session.digest, textDigest, values].join());
    const key = store.key("query:", short(id));
    return { key, shape: this.#shape as Shape, plan, session, parameters, constants, isExact: this.demand.isExact };
  }

  #assume(session: Session): void {
    if (session === this.#session) return;
    this.#session = session;
    this.#shape = this.statement.lexed && this.context.plans.shapeOf(this.statement.lexed, session.schemas);
  }

  async #planIn(session: Session, { marker, catalog }: Position): Promise<Plan | Miss> {
    this.#assume(session);
    if (session.refusal || session.marker !== marker) return { reason: session.refusal ?? "not_fresh" };
    if (!this.#shape) return { reason: "too_large" };
    const plan = await this.context.plans.of(this.#shape, catalog);
    if (!plan) return { reason: "no_plan" };
    if ("refusal" in plan) return { reason: reasonOf(plan.refusal), detail: plan.detail };
    this.statement.isPlanned = true;
    return plan;
  }

  /** Gives a reason if the statement is still to be sent. */
  async #serve(lookup: Lookup): Promise<QueryResult | Miss> {
    const { entries, consistency, follower } = this.context;
    const { source, query } = this;
    const types = query.types ?? source.client ?? (follower.copy as ManifestCopy).types;
    // Inside a transaction, another's statement may be waiting for a lock of ours.
    for (let mayJoin = source.transaction === "none" && !("query_timeout" in query); ;) {
      const found = await consistency.find(this.demand, this.#arrivedAt, (maxAgeMs) => entries.look(lookup, maxAgeMs));
      if (typeof found === "string") return { reason: found };
      if ("value" in found) {
        lookup.shape.backoff.hit();
        this.#count(undefined);
        return parseResult(found.value, types, query.rowMode);
      }
      if (!(await consistency.mayStore(found.freshes))) return { reason: "token" };
      const other = mayJoin ? entries.flightFor(lookup.key, source) : undefined;
      const flight = other ?? entries.start(lookup.key, source, (connection) => this.#load(connection, lookup, found));
      // Another caller's failure may be that of its own connection.
      const loaded = await (other ? other.result.catch(() => undefined) : flight.result);
      if (!loaded || (other && loaded.isOfOtherSession)) mayJoin = false;
      // One that began earlier may lack a commit that this read must have. Its entry is then checked as any other.
      else if (!other || other.beganAt > this.#arrivedAt) {
        const { outdatedBy } = found;
        const reason = loaded.isTooLarge ? "too_large" : outdatedBy ? "outdated" : "cold";
        const detail = outdatedBy && `by a change to ${outdatedBy.join(", ")}`;
        this.#count({ reason, detail }, other ? 0 : lookup.shape.postgresMs, outdatedBy);
        return parseResult(loaded.result, types, query.rowMode);
      }
    }
  }

  /** The pool may have handed out a connection in another session than the key's. */
  async #load(connection: Connection, lookup: Lookup, missing: Missing) {
    const { digest, marker, refusal } = await connection.session(lookup.session.scope);
    const isSame = digest === lookup.session.digest && marker === lookup.session.marker && !refusal;
    if (isSame) return this.context.entries.fill(connection, this.query, lookup, missing);
    return { result: await this.#runOn(connection, raw(this.query)), isOfOtherSession: true };
  }

  #runOn(connection: Connection, query: Query): Promise<QueryResult> {
    const plan = this.#shape?.plan;
    const isPlanned = !!plan && ("tables" in plan || plan.refusal === "no_table");
    if (this.call === "query" && !isPlanned) return connection.runReadOnly(query);
    const isHarmless = this.call !== "pool" || (isPlanned && connection.known?.digest === this.#session?.digest);
    return connection.run(query, isHarmless);
  }

  #count(miss: Miss | undefined, postgresMs = 0, outdatedBy: readonly string[] = []): void {
    if (miss) this.statement.lastMiss = miss;
    this.context.counters.add(miss, this.statement.lexed?.text ?? "a statement");
    if (this.#shape) this.context.plans.count(this.#shape, miss?.reason, outdatedBy, postgresMs);
  }
}
