import type { QueryResult } from "pg";
import type { Source } from "../postgres/connections.js";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { runAndInspect, runUncached } from "../postgres/inspect.js";
import { parseResult, type Query, type RawResult, raw, type Types } from "../postgres/raw.js";
import { givesSameResults, type Session } from "../postgres/session.js";
import { type Statement, statementMemo } from "../postgres/statement.js";
import type { Manifest } from "../protocol/manifest.js";
import type { Token } from "../protocol/token.js";
import type { Route } from "../stats.js";
import { Backoff } from "./backoff.js";
import type { Context } from "./context.js";
import { type Verdict, judge, uncacheable } from "./verdict.js";
import { formatQueryEntry, namesTheClock, parseQueryEntry, prepareParameters, queryKey } from "./query-entry.js";
import { SingleFlight } from "./single-flight.js";
import type { Store } from "./store.js";

/** How long a statement is left alone after Postgres would not say what it did. */
const RETRY_INSPECTION_MS = 10_000;

export interface Select {
  readonly query: Query;
  readonly statement: Statement;
  readonly source: Source;
  readonly after: Token | undefined;
  /** Whether a write by one of its functions is an error. */
  readonly readOnly: boolean;
  /** The parsers of the client that the caller holds, which may not be the pool's. */
  readonly types?: Types;
}

interface Loaded {
  result: RawResult;
  why: Route;
  /** Whether it came from the expected tables, under the usual settings, so that others may have it too. */
  isShareable: boolean;
}

/** The results of statements, for as long as the manifest and the session stay as they are. */
export class CachedQueries {
  readonly verdicts = statementMemo<Verdict>();
  readonly #loads = new SingleFlight<Loaded>();
  readonly #backoff = new Backoff();

  constructor(
    private readonly context: Context,
    private readonly store: Store,
    private readonly copy: ManifestCopy & { manifest: Manifest; session: Session },
  ) {}

  /** For a statement that is cacheable, or has no verdict yet. */
  async read(given: Select, verdict: Verdict | undefined): Promise<{ result: QueryResult; why?: Route }> {
    const { manifest, session, types } = this.copy;
    const { text, values, rowMode } = given.query;
    const parameters = prepareParameters(values);
    const select = { ...given, query: { ...given.query, values: parameters } };
    const parse = (result: RawResult): QueryResult =>
      parseResult(result, given.query.types ?? given.types ?? types, rowMode);
    if (!verdict || namesTheClock(parameters)) {
      const { result, why } = await (verdict
        ? this.#load(select, verdict, "volatile")
        : this.#inspect(select, undefined));
      return { result: parse(result), why };
    }

    const untagged = queryKey(manifest.settings.prefix, session, text, parameters);
    const tag = this.store.tagOf(untagged, manifest.settings);
    const token = this.context.tokenFor(this.copy, select.after);
    const read = await this.store.read(verdict.tables, tag, [untagged + tag], token);
    const stamps = typeof read === "string" ? undefined : read.stamps;
    const entry = typeof read === "string" || stamps === undefined ? undefined : parseQueryEntry(read.values[0]);
    if (typeof read !== "string" && entry && entry.stamps === stamps) {
      try {
        const result = parse(entry.result);
        this.store.keep(read);
        this.#backoff.hit(text);
        return { result };
      } catch {
        // Either the entry is damaged, or the parser will fail on Postgres's answer too.
      }
    }

    let isOwn = false;
    const load = (): Promise<Loaded> => {
      isOwn = true;
      if (stamps === undefined) return this.#load(select, verdict, typeof read === "string" ? read : "not_fresh");
      if (entry) this.#backoff.outdated(text, stamps, performance.now());
      return this.#loadAndStore(select, verdict, untagged + tag, stamps);
    };
    const bound = Math.min(...verdict.tables.map(({ maxStalenessMs }) => maxStalenessMs));
    const shared = await this.#loads
      .shareRead(`${select.source.isHeld} ${untagged}`, bound, token, load)
      .catch((error: unknown) => {
        // Another caller's failure may be its connection's, or its own timeout.
        if (isOwn) throw error;
      });
    const { result, why } = shared && (isOwn || shared.isShareable) ? shared : await load();
    return { result: parse(result), why };
  }

  async #loadAndStore(select: Select, verdict: Verdict, key: string, stamps: string): Promise<Loaded> {
    const { text } = select.query;
    if (this.#backoff.isPaused(text, performance.now())) return this.#load(select, verdict, "miss");
    const loaded = await this.#inspect(select, verdict);
    if (!loaded.isShareable) return loaded;
    const limit = this.copy.manifest.settings.max_row_size;
    const characters = loaded.result.rows.reduce(
      (sum, row) => row.reduce((sum, value) => sum + (value?.length ?? 0), sum),
      0,
    );
    const entry = characters > limit ? undefined : formatQueryEntry(stamps, loaded.result);
    if (entry === undefined || Buffer.byteLength(entry) > limit) return { ...loaded, why: "too_large" };
    this.store.set(key, entry, Math.min(...verdict.tables.map(({ options }) => options.ttl_ms)));
    return loaded;
  }

  /** In one round trip, for a result that will not be stored. */
  #load({ query, source }: Select, verdict: Verdict, why: Route): Promise<Loaded> {
    return source.use(async (connection) => {
      const isShareable = connection.isUsual;
      return { result: await connection.run(raw(query), verdict.effects), why, isShareable };
    });
  }

  /** Runs the statement, and checks that it did as `expected` says, or else makes a verdict of what it did. */
  #inspect(select: Select, expected: Verdict | undefined): Promise<Loaded> {
    const { query, statement, readOnly } = select;
    const { manifest, session } = this.copy;
    return select.source.use(async (connection) => {
      if (!connection.isUsual) {
        const result = await runUncached(connection, raw(query), statement.effects, readOnly);
        return { result, why: "transaction", isShareable: false };
      }
      const withLocks = expected?.isPartitioned ?? true;
      const { result, inspection } = await runAndInspect(connection, query, statement, {
        schema: this.context.schema,
        withLocks,
        readOnly,
      });
      if (!inspection) {
        connection.record(statement.effects, false);
        this.verdicts.set(query.text, uncacheable("unmanaged", statement.effects), { ttl: RETRY_INSPECTION_MS });
        return { result, why: "unmanaged", isShareable: false };
      }
      const verdict = expected && !withLocks && !inspection.wrote ? expected : judge(manifest, statement, inspection);
      connection.record(verdict.effects, false);
      if (!givesSameResults(inspection.session, session)) return { result, why: "transaction", isShareable: false };
      if (inspection.marker !== manifest.marker) return { result, why: "not_fresh", isShareable: false };
      this.verdicts.set(query.text, verdict);
      const isShareable = !verdict.reason && verdict.tables.every((table) => expected?.tables.includes(table));
      return { result, why: verdict.reason ?? "miss", isShareable };
    });
  }
}
