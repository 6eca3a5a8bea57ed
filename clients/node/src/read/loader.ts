import { candidatesFor, type CatalogTable, readTable } from "../postgres/catalog.js";
import { Plan, PlanError } from "../postgres/plan.js";
import { type Query, type RawResult, sqlState } from "../postgres/raw.js";
import { spellTable, type TableName } from "../protocol/keys.js";
import type { List } from "../protocol/list.js";
import { atEndOfTick } from "../tick.js";
import type { Context } from "./context.js";
import { SingleFlight } from "./single-flight.js";

const MAX_KEYS = 1000;
const MAX_BYTES = 1 << 20;
/** An undefined column, table or type, and a wrong operator: the table may not be as the plan has it. */
const OUTDATED_PLAN = /^42(?:703|P01|704|883)$/;

function blamesKey(error: unknown): boolean {
  return error instanceof TypeError || (sqlState(error)?.startsWith("22") ?? false);
}

type Parts = readonly string[];

interface Request {
  parts: Parts;
  isWanted: boolean;
  resolve: (found: RawResult) => void;
  reject: (error: unknown) => void;
}

/** Reads one table from Postgres, with only the columns that the manifest allows. */
export class Loader {
  /** The table as the manifest spells it. The name as typed is a guess until the catalog has been read. */
  name: string;
  readonly #candidates: TableName[];
  readonly #catalogReads = new SingleFlight<CatalogTable>();
  #known?: { table: CatalogTable; readAt: number };
  readonly #open = new Map<string | undefined, { requests: Request[]; bytes: number }>();

  /** `want` is told the keys of each query that the cache should have. */
  constructor(
    private readonly context: Context,
    private readonly typed: string,
    private readonly want: (lookup: string | undefined, keys: Parts[]) => void,
  ) {
    const candidates = candidatesFor(typed);
    this.#candidates = candidates;
    this.name = spellTable(candidates[0]);
  }

  /** A result with one row or none. The keys asked for in one tick share a query. */
  row(lookup: string | undefined, parts: Parts, isWanted: boolean): Promise<RawResult> {
    let batch = this.#open.get(lookup);
    if (!batch || batch.requests.length >= MAX_KEYS || batch.bytes >= MAX_BYTES) {
      const { requests } = (batch = { requests: [] as Request[], bytes: 0 });
      this.#open.set(lookup, batch);
      atEndOfTick(() => {
        this.#open.delete(lookup);
        void this.#answer(lookup, requests);
      });
    }
    batch.bytes += Buffer.byteLength(parts.join(""));
    return new Promise((resolve, reject) => batch.requests.push({ parts, isWanted, resolve, reject }));
  }

  list(list: List): Promise<RawResult> {
    return this.#run((plan) => plan.list(list), 0);
  }

  async #answer(lookup: string | undefined, requests: Request[]): Promise<void> {
    try {
      const { fields, rows } = await this.#run(
        (plan) =>
          plan.byKeys(
            lookup,
            requests.map(({ parts }) => parts),
          ),
        1,
      );
      const found = new Map(rows.map((row) => [Number(row[0]) - 1, [row.slice(1)]]));
      const wanted = requests.filter(({ isWanted }, at) => isWanted && (lookup === undefined || found.has(at)));
      this.want(
        lookup,
        wanted.map(({ parts }) => parts),
      );
      const columns = fields.slice(1);
      requests.forEach(({ resolve }, at) => resolve({ fields: columns, rows: found.get(at) ?? [] }));
    } catch (error) {
      // A key that does not fit its column must not fail the callers that merely share its query.
      if (!blamesKey(error) || requests.length === 1) return requests.forEach(({ reject }) => reject(error));
      await this.#answer(lookup, requests.slice(0, requests.length >> 1));
      await this.#answer(lookup, requests.slice(requests.length >> 1));
    }
  }

  /** The table's own columns start at `firstColumn`. A failure that a migration could explain is tried once more. */
  async #run(write: (plan: Plan) => Query, firstColumn: number, isRetry = false): Promise<RawResult> {
    const plan = await this.#plan(isRetry);
    try {
      const query = write(plan);
      const result = await this.context.connections.use((connection) => connection.raw(query), blamesKey);
      if (plan.describes(result.fields.slice(firstColumn))) return result;
    } catch (error) {
      if (isRetry || !(error instanceof PlanError || OUTDATED_PLAN.test(sqlState(error) ?? ""))) throw error;
    }
    if (isRetry) throw new Error(`the columns of ${this.name} changed while it was being read: try again`);
    return this.#run(write, firstColumn, true);
  }

  async #plan(anew: boolean): Promise<Plan> {
    const { follower, connections } = this.context;
    const { manifest, needsUpgrade } = await follower.recent(connections);
    if (needsUpgrade)
      throw new Error("the manifest is of a newer format than this reader knows: upgrade the walcache package");
    const known = !anew && this.#known && follower.isRecent(this.#known.readAt) ? this.#known.table : undefined;
    const table = known ?? (await this.#catalogReads.share("", anew ? 0 : Infinity, () => this.#readCatalog()));
    return new Plan(table, manifest?.tables.get(spellTable(table)));
  }

  async #readCatalog(): Promise<CatalogTable> {
    const readAt = performance.now();
    const table = await this.context.connections.use((connection) => readTable(connection, this.#candidates));
    if (!table) throw new Error(`table ${this.typed} does not exist in this database: correct the name, or create it`);
    this.#known = { table, readAt };
    this.name = spellTable(table);
    return table;
  }
}
