import type { Database } from "../postgres/database.js";
import { parseResult, type RawResult, type Row } from "../postgres/raw.js";
import { type List, MAX_MEMBERS } from "../protocol/list.js";
import type { Listing } from "../protocol/manifest.js";
import { checkKeySize, spell } from "../protocol/spelling.js";
import type { Token } from "../protocol/token.js";
import { listWants, rowWants } from "../protocol/want.js";
import { CachedTable } from "./cached-table.js";
import { Churn } from "./churn.js";
import type { Context } from "./context.js";
import { Loader } from "./loader.js";
import { SingleFlight } from "./single-flight.js";

/** A list whose values are still as the caller gave them. */
export type ListRequest = Omit<List, "where"> & { where: Record<string, unknown> };

interface Listed {
  database: Database;
  name: string;
  listing?: Listing;
  /** Absent if the cache cannot serve the table, for `reason`. */
  cached?: CachedTable;
  reason: "unmanaged" | "restricted";
  maxStalenessMs: number;
}

function spellFor({ database, listing }: Listed, column: string | undefined, value: unknown): string {
  if (typeof value !== "object") return spell(value);
  const oid = listing?.shape.columns.find(({ name }) => name === column)?.type_oid;
  return spell(value, oid && database.columnTypes[oid]?.base);
}

/** Reads one table: from the cache, and otherwise from Postgres, with a want. */
export class TableReader {
  readonly #loader: Loader;
  readonly #loads = new SingleFlight<RawResult>();
  readonly #churn = new Churn();
  #listed?: Listed;

  constructor(
    private readonly context: Context,
    typed: string,
  ) {
    this.#loader = new Loader(context, typed, (lookup, keys) => {
      const listing = this.#listed?.listing;
      if (listing) context.store?.publish(listing, rowWants(listing, lookup, keys));
    });
  }

  /** By the primary key, or by `lookup`. */
  async row(lookup: string | undefined, key: unknown, after: Token | undefined): Promise<Row | null> {
    const { follower, connections, counters } = this.context;
    const listed = this.#listedIn(follower.database ?? (await follower.recent(connections)));
    const { database, listing, cached } = listed;
    const given: unknown[] = Array.isArray(key) ? key : [key];
    const parts = given.map((part, at) => spellFor(listed, lookup ?? listing?.shape.primary_key[at], part));
    checkKeySize(parts);
    const token = this.context.tokenFor(database, after);

    const read = cached?.row(lookup, parts, token) ?? listed.reason;
    const found = read instanceof Promise ? await read : read;
    if (typeof found !== "string") {
      counters.hits++;
      return found;
    }
    counters.noHit(found, lookup === undefined ? `a row of ${listed.name}` : `a row of ${listed.name} by ${lookup}`);
    const load = (): Promise<RawResult> => this.#loader.row(lookup, parts, found === "miss");
    const result = await this.#loads.shareRead(JSON.stringify([lookup, parts]), listed.maxStalenessMs, token, load);
    return parseResult(result, database.types).rows[0] ?? null;
  }

  async list(request: ListRequest, after: Token | undefined): Promise<Row[]> {
    const { follower, connections, counters, store } = this.context;
    const listed = this.#listedIn(follower.database ?? (await follower.recent(connections)));
    const { database, cached } = listed;
    const conditions = Object.entries(request.where).map(
      ([column, value]) => [column, value === null ? null : spellFor(listed, column, value)] as const,
    );
    checkKeySize(conditions.map(([, value]) => value ?? ""));
    const list: List = { ...request, where: Object.fromEntries(conditions) };
    const shape = JSON.stringify([conditions.map(([column]) => column), list.order_by]);
    const token = this.context.tokenFor(database, after);

    const found = cached ? await cached.list(list, token) : listed.reason;
    if (Array.isArray(found)) {
      this.#churn.hit(shape);
      counters.hits++;
      return found;
    }
    const why = typeof found === "string" ? found : "miss";
    const isTooLarge = ({ rows }: RawResult): boolean => list.offset + rows.length > MAX_MEMBERS;
    const result = await this.#loads.shareRead(JSON.stringify(list), listed.maxStalenessMs, token, async () => {
      if (typeof found !== "string") this.#churn.outdated(shape, found.outdated, performance.now());
      const result = await this.#loader.list(list);
      const isWanted = why === "miss" && !isTooLarge(result) && !this.#churn.isPaused(shape, performance.now());
      if (cached && isWanted) store?.publish(cached.listing, listWants(cached.listing, list));
      return result;
    });
    counters.noHit(why === "miss" && isTooLarge(result) ? "too_large" : why, `a list of ${listed.name}`);
    return parseResult(result, database.types).rows;
  }

  #listedIn(database: Database): Listed {
    const { name } = this.#loader;
    if (this.#listed?.database === database && this.#listed.name === name) return this.#listed;
    const { store } = this.context;
    const listing = database.manifest?.tables.get(name);
    // The cache has every row, and this role may see only some.
    const isRestricted = database.underPolicy.includes(name);
    const cached =
      store && listing?.understood && !isRestricted ? new CachedTable(store, listing, database) : undefined;
    const reason = isRestricted ? "restricted" : "unmanaged";
    return (this.#listed = {
      database,
      name,
      listing,
      cached,
      reason,
      maxStalenessMs: cached?.listing.maxStalenessMs ?? 0,
    });
  }
}
