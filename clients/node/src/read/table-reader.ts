import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { parseResult, type RawResult, type Row } from "../postgres/raw.js";
import { type List, MAX_MEMBERS } from "../protocol/list.js";
import type { TableEntry } from "../protocol/manifest.js";
import { checkKeySize, spell } from "../protocol/spelling.js";
import type { Token } from "../protocol/token.js";
import { listWants, rowWants } from "../protocol/want.js";
import { CachedTable } from "./cached-table.js";
import { Backoff } from "./backoff.js";
import type { Context } from "./context.js";
import { Loader } from "./loader.js";
import { SingleFlight } from "./single-flight.js";

/** A list whose values are still as the caller gave them. */
export type ListRequest = Omit<List, "where"> & { where: Record<string, unknown> };

interface Listed {
  copy: ManifestCopy;
  name: string;
  tableEntry?: TableEntry;
  /** Absent if the cache cannot serve the table, for `reason`. */
  cached?: CachedTable;
  reason: "unmanaged" | "restricted";
  maxStalenessMs: number;
}

function spellFor({ copy, tableEntry }: Listed, column: string | undefined, value: unknown): string {
  if (typeof value !== "object") return spell(value);
  const oid = tableEntry?.shape.columns.find(({ name }) => name === column)?.type_oid;
  return spell(value, oid && copy.columnTypes[oid]?.base);
}

/** Reads one table: from the cache, and otherwise from Postgres, with a want. */
export class TableReader {
  readonly #loader: Loader;
  readonly #loads = new SingleFlight<RawResult>();
  readonly #backoff = new Backoff();
  #listed?: Listed;

  constructor(
    private readonly context: Context,
    typed: string,
  ) {
    this.#loader = new Loader(context, typed, (lookup, keys) => {
      const tableEntry = this.#listed?.tableEntry;
      if (tableEntry) context.store?.publish(tableEntry, rowWants(tableEntry, lookup, keys));
    });
  }

  /** By the primary key, or by `lookup`. */
  async row(lookup: string | undefined, key: unknown, after: Token | undefined): Promise<Row | null> {
    const { follower, connections, counters } = this.context;
    const listed = this.#listedIn(follower.copy ?? (await follower.recent(connections)));
    const { copy, tableEntry, cached } = listed;
    const given: unknown[] = Array.isArray(key) ? key : [key];
    const parts = given.map((part, at) => spellFor(listed, lookup ?? tableEntry?.shape.primary_key[at], part));
    checkKeySize(parts);
    const token = this.context.tokenFor(copy, after);

    const read = cached?.row(lookup, parts, token) ?? listed.reason;
    const found = read instanceof Promise ? await read : read;
    if (typeof found !== "string") {
      counters.hits++;
      return found;
    }
    counters.noHit(found, lookup === undefined ? `a row of ${listed.name}` : `a row of ${listed.name} by ${lookup}`);
    const load = (): Promise<RawResult> => this.#loader.row(lookup, parts, found === "miss");
    const result = await this.#loads.shareRead(JSON.stringify([lookup, parts]), listed.maxStalenessMs, token, load);
    return parseResult(result, copy.types).rows[0] ?? null;
  }

  async list(request: ListRequest, after: Token | undefined): Promise<Row[]> {
    const { follower, connections, counters, store } = this.context;
    const listed = this.#listedIn(follower.copy ?? (await follower.recent(connections)));
    const { copy, cached } = listed;
    const conditions = Object.entries(request.where).map(
      ([column, value]) => [column, value === null ? null : spellFor(listed, column, value)] as const,
    );
    checkKeySize(conditions.map(([, value]) => value ?? ""));
    const list: List = { ...request, where: Object.fromEntries(conditions) };
    const shape = JSON.stringify([conditions.map(([column]) => column), list.order_by]);
    const token = this.context.tokenFor(copy, after);

    const found = cached ? await cached.list(list, token) : listed.reason;
    if (Array.isArray(found)) {
      this.#backoff.hit(shape);
      counters.hits++;
      return found;
    }
    const why = typeof found === "string" ? found : "miss";
    const isTooLarge = ({ rows }: RawResult): boolean => list.offset + rows.length > MAX_MEMBERS;
    const result = await this.#loads.shareRead(JSON.stringify(list), listed.maxStalenessMs, token, async () => {
      if (typeof found !== "string") this.#backoff.outdated(shape, found.outdated, performance.now());
      const result = await this.#loader.list(list);
      const isWanted = why === "miss" && !isTooLarge(result) && !this.#backoff.isPaused(shape, performance.now());
      if (cached && isWanted) store?.publish(cached.tableEntry, listWants(cached.tableEntry, list));
      return result;
    });
    counters.noHit(why === "miss" && isTooLarge(result) ? "too_large" : why, `a list of ${listed.name}`);
    return parseResult(result, copy.types).rows;
  }

  #listedIn(copy: ManifestCopy): Listed {
    const { name } = this.#loader;
    if (this.#listed?.copy === copy && this.#listed.name === name) return this.#listed;
    const { store } = this.context;
    const tableEntry = copy.manifest?.tables.get(name);
    // The cache has every row, and this role may see only some.
    const isRestricted = copy.underPolicy.includes(name);
    const cached =
      store && tableEntry?.understood && !isRestricted ? new CachedTable(store, tableEntry, copy) : undefined;
    const reason = isRestricted ? "restricted" : "unmanaged";
    return (this.#listed = {
      copy,
      name,
      tableEntry,
      cached,
      reason,
      maxStalenessMs: cached?.tableEntry.maxStalenessMs ?? 0,
    });
  }
}
