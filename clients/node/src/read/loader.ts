import type { FieldDef } from "pg";
import { candidatesFor, type CatalogTable, readTable } from "../postgres/catalog.js";
import type { Source } from "../postgres/connection.js";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { sqlState } from "../postgres/raw.js";
import { NotInTable, TableSql } from "../postgres/table-sql.js";
import type { RawResult } from "../protocol/entry.js";
import { encodeTableName, type TableName } from "../protocol/keys.js";
import { Batcher, SingleFlight } from "../sharing.js";
import type { Context } from "./context.js";
import { RowWants } from "./row-wants.js";

/** An undefined column, table or type, and a wrong operator: the table may have changed since it was read. */
const MIGRATED = /^42(?:703|P01|704|883)$/;

function blamesKey(error: unknown): boolean {
  return error instanceof TypeError || (sqlState(error)?.startsWith("22") ?? false);
}

type Parts = readonly string[];

/** A lookup, or null for the primary key, and whether the table's fresh key was valid. */
type Group = [lookup: string | null, isFresh: boolean];

/** Reads one table from Postgres, with only the columns that the manifest allows. */
export class Loader {
  /** The table as the manifest names it. The name as typed is a guess until the catalog has been read. */
  name: string;
  /** How long the last rows took. */
  postgresMs = 0;
  readonly wants = new RowWants();
  readonly #candidates: TableName[];
  readonly #catalogReads = new SingleFlight<CatalogTable | undefined>();
  #known?: { sql: TableSql; copy: ManifestCopy; readAt: number };
  readonly #batchers = new WeakMap<Source, Batcher<Map<string, RawResult | Error>>>();

  constructor(
    private readonly context: Context,
    private readonly typed: string,
  ) {
    this.name = encodeTableName((this.#candidates = candidatesFor(typed))[0]);
  }

  /** A result with one row or none. The keys asked for in one tick share a query. */
  async row(source: Source, lookup: string | undefined, parts: Parts, isFresh: boolean): Promise<RawResult> {
    const batcher = this.#batchers.get(source) ?? new Batcher((group, keys) => this.#answer(source, group, keys));
    this.#batchers.set(source, batcher);
    const key = JSON.stringify(parts);
    const answer = (await batcher.add(JSON.stringify([lookup, isFresh]), [key])).get(key);
    if (answer && "rows" in answer) return answer;
    throw answer as Error;
  }

  /** The table's own columns start at `firstColumn`. A failure that a migration could explain is tried once more. */
  async run<T extends { fields: FieldDef[] }>(
    source: Source,
    isConfirmed: boolean,
    firstColumn: number,
    read: (sql: TableSql) => Promise<T>,
  ): Promise<T> {
    for (const isRetry of [false, true]) {
      const sql = await this.#sql(source, isConfirmed, isRetry);
      try {
        const result = await read(sql);
        if (sql.describes(result.fields.slice(firstColumn))) return result;
      } catch (error) {
        if (isRetry || !(error instanceof NotInTable || MIGRATED.test(sqlState(error) ?? ""))) throw error;
      }
    }
    throw new Error(`the columns of ${this.name} changed while it was being read: try again`);
  }

  async #answer(source: Source, group: string, texts: string[]): Promise<Map<string, RawResult | Error>> {
    const [by, isFresh] = JSON.parse(group) as Group;
    const [lookup, keys] = [by ?? undefined, texts.map((text) => JSON.parse(text) as Parts)];
    const first = keys.length === 1 ? 0 : 1;
    try {
      const { fields, rows } = await this.run(source, isFresh, first, async (sql) => {
        const [query, began] = [sql.byKeys(lookup, keys), performance.now()];
        const result = await source.use((connection) => connection.raw(query), blamesKey);
        this.postgresMs = performance.now() - began;
        return result;
      });
      const found = new Map(rows.map((row) => [first && Number(row[0]) - 1, [row.slice(first)]]));
      const columns = fields.slice(first);
      // A want would carry the key, which for a hashed one is a secret.
      const { manifest } = this.context.store;
      const isSecret = manifest?.tables.get(this.name)?.options.hash_key ?? true;
      const isWanted = isFresh && !isSecret && manifest?.settings.wants !== false;
      const wanted = keys.filter((_, at) => isWanted && (by === null || found.has(at)));
      for (const want of this.wants.missed(this.name, lookup, wanted)) this.context.store.publish(want);
      return new Map(texts.map((text, at) => [text, { fields: columns, rows: found.get(at) ?? [] }]));
    } catch (error) {
      // A key that does not fit its column must not fail the callers that merely share its query.
      if (!blamesKey(error) || texts.length === 1) return new Map(texts.map((text) => [text, error as Error]));
      const half = await this.#answer(source, group, texts.slice(0, texts.length >> 1));
      return new Map([...half, ...(await this.#answer(source, group, texts.slice(texts.length >> 1)))]);
    }
  }

  async #sql(source: Source, isConfirmed: boolean, anew: boolean): Promise<TableSql> {
    const { follower, store } = this.context;
    const copy = await follower.recent(source, isConfirmed);
    if (copy.needsUpgrade)
      throw new Error("the manifest is of a newer format than this reader knows: upgrade the walcache package");
    if (!anew && this.#known?.copy === copy && follower.isRecent(this.#known.readAt, isConfirmed))
      return this.#known.sql;
    const readAt = performance.now();
    const read = () => source.use((connection) => readTable(connection, this.#candidates));
    const table = await this.#catalogReads.share(String(source.isHeld), anew ? 0 : Infinity, read);
    if (!table) throw new Error(`table ${this.typed} does not exist in this database: correct the name, or create it`);
    // Until a daemon has first started, the grants of an administrator's script say what is hidden.
    const isHiddenByGrants = copy.hasSchema && table.columns.some(({ isReadable }) => !isReadable);
    if (store.link.exists && !copy.lastKnown && !isHiddenByGrants)
      throw new Error("no daemon has set this database up, so its hidden columns are unknown: run `walcache setup`");
    this.name = encodeTableName(table);
    return (this.#known = { sql: new TableSql(table, copy.lastKnown?.tables.get(this.name)), copy, readAt }).sql;
  }
}
