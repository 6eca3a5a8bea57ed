import type { Source } from "../postgres/connection.js";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { parseResult, type Row } from "../postgres/raw.js";
import type { List, TableSql } from "../postgres/table-sql.js";
import type { RawResult } from "../protocol/entry.js";
import type { Fresh } from "../protocol/fresh.js";
import { checkKeySize, keyText } from "../protocol/key-part.js";
import type { TableEntry } from "../protocol/manifest.js";
import { formatToken, UNCOVERED } from "../protocol/token.js";
import { SingleFlight } from "../sharing.js";
import { CachedTable } from "./cached-table.js";
import type { Demand } from "./consistency.js";
import type { Context } from "./context.js";
import { Loader } from "./loader.js";
import { send } from "./statement-read.js";

/** A list whose values are still as the caller gave them. */
export type ListRequest = Omit<List, "where"> & { where: Record<string, unknown> };

/** The table as one copy of the manifest has it. */
type Listed = { copy: ManifestCopy; name: string; table?: TableEntry; cached?: CachedTable };

function textFor({ copy, table }: Listed, column: string | undefined, value: unknown): string {
  if (typeof value !== "object") return keyText(value);
  const oid = table?.shape.columns.find(({ name }) => name === column)?.type_oid;
  return keyText(value, oid && copy.columnTypes[oid]?.base);
}

/** Reads one table: from the cache, and otherwise from Postgres, with a want. */
export class TableReader {
  readonly #loader: Loader;
  readonly #loads = new SingleFlight<RawResult>();
  #listed?: Listed;

  constructor(
    private readonly context: Context,
    typed: string,
  ) {
    this.#loader = new Loader(context, typed);
  }

  /** By the primary key, or by `lookup`. */
  row(lookup: string | undefined, key: unknown, demand: Demand): Promise<Row | null> {
    const { connections } = this.context;
    if (!connections.hasHooks) return this.#row(connections, lookup, key, demand);
    return connections.use((connection) => this.#row(connection, lookup, key, demand));
  }

  async rows(lookup: string | undefined, keys: readonly unknown[], demand: Demand): Promise<(Row | null)[]> {
    const { connections } = this.context;
    const start = (source: Source) => keys.map((key) => this.#row(source, lookup, key, demand));
    if (!connections.hasHooks) return Promise.all(start(connections));
    return connections.use(async (connection) => {
      const reads = start(connection);
      await Promise.allSettled(reads);
      return Promise.all(reads);
    });
  }

  async list(request: ListRequest, demand: Demand): Promise<Row[]> {
    const { follower, connections, store } = this.context;
    const listed = this.#listedIn(follower.copy ?? (await follower.recent(connections)));
    const textOf = (column: string, value: unknown) => (value === null ? null : textFor(listed, column, value));
    const where = Object.entries(request.where).map(([column, value]) => [column, textOf(column, value)] as const);
    checkKeySize(where.map(([, value]) => value ?? ""));
    // A fresh key shows that the table still has the columns that are known, so a hit needs no look at the catalog.
    const { table } = listed;
    const freshes = table && store.isWorthAsking(0) && (await store.freshes([table.name], Infinity));
    const isConfirmed = typeof freshes === "object" && follower.confirms(freshes[0] as Fresh, table as TableEntry);
    const read = (sql: TableSql) => send(this.context, connections, sql.list({ ...request, where }), demand, "list");
    const { rows } = await this.#loader.run(connections, isConfirmed, 0, read);
    return rows as Row[];
  }

  async #row(source: Source, lookup: string | undefined, key: unknown, demand: Demand): Promise<Row | null> {
    const { follower, counters, tokens, store, consistency } = this.context;
    const arrivedAt = performance.now();
    const listed = this.#listedIn(follower.copy ?? (await follower.recent(source)));
    const { copy, table, cached, name } = listed;
    const given: unknown[] = Array.isArray(key) ? key : [key];
    const parts = given.map((part, at) => textFor(listed, lookup ?? table?.shape.primary_key[at], part));
    checkKeySize(parts);

    const look = (maxAgeMs: number) => {
      if (!cached) return "unmanaged";
      if (!store.isWorthAsking(this.#loader.postgresMs)) return "redis_down";
      return cached.row(source, lookup, parts, maxAgeMs);
    };
    const found = consistency.isStalled(demand, arrivedAt) ? "token" : await consistency.find(demand, arrivedAt, look);
    counters.add(typeof found === "string" ? { reason: found } : undefined, name);
    if (typeof found !== "string") return (this.#loader.wants.hit(lookup, parts), found.value);
    const load = (): Promise<RawResult> => this.#loader.row(source, lookup, parts, found === "cold");
    // A query that began within the bound, after the same token and own write, is as good as a hit.
    const boundMs = table?.options.max_staleness_ms ?? copy.manifest?.settings.max_staleness_ms ?? 0;
    const mayShare = cached && !demand.isExact && !source.isHeld && demand.after?.marker !== UNCOVERED.marker;
    const flight = JSON.stringify([lookup, parts, tokens.wroteAt, demand.after && formatToken(demand.after)]);
    const result = await (mayShare ? this.#loads.share(flight, boundMs, load) : load());
    return parseResult(result, copy.types).rows[0] ?? null;
  }

  #listedIn(copy: ManifestCopy): Listed {
    const { name } = this.#loader;
    const { store, follower } = this.context;
    if (this.#listed?.copy === copy && this.#listed.name === name) return this.#listed;
    const table = copy.manifest?.tables.get(name);
    const cached = store.link.exists && table?.understood ? new CachedTable(store, follower, table, copy) : undefined;
    return (this.#listed = { copy, name, table, cached });
  }
}
