import { LRUCache } from "lru-cache";
import { readAccess } from "../postgres/access.js";
import type { Connection, Source } from "../postgres/connection.js";
import { RowDecoder } from "../postgres/decoder.js";
import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { type Fresh, isValidForRows } from "../protocol/fresh.js";
import { hintHolds, parseHint } from "../protocol/hint.js";
import { hintId, rowKey } from "../protocol/keys.js";
import type { TableEntry } from "../protocol/manifest.js";
import { SingleFlight } from "../sharing.js";
import type { Follower } from "./follower.js";
import type { Read, Store, Unusable, Values } from "./store.js";

const ABSENT = "-";

/** Looks for one table's rows in the cache, for as long as the manifest stays as it is. */
export class CachedTable {
  /** By session and catalog epoch. A session that may not read all of the table has none. */
  readonly #decoders = new LRUCache<string, { decoder?: RowDecoder }>({ max: 256 });
  #last?: { scope: string; digest: string; decoder?: RowDecoder };
  readonly #questions = new SingleFlight<{ decoder?: RowDecoder }>();

  constructor(
    private readonly store: Store,
    private readonly follower: Follower,
    readonly table: TableEntry,
    private readonly copy: ManifestCopy,
  ) {}

  /** By the primary key, or by `lookup`. */
  async row(source: Source, lookup: string | undefined, parts: readonly string[], maxAgeMs: number) {
    const { options, shape } = this.table;
    const isKey = lookup === undefined && parts.length === shape.primary_key.length;
    if (!isKey && !(lookup && options.lookups.includes(lookup))) return "unmanaged";
    if (lookup && options.hash_key) return "restricted";
    const hinted = lookup && (await this.#read(this.store.key("hint:", hintId(this.table, lookup, parts)), maxAgeMs));
    if (hinted && typeof hinted === "string") return hinted;
    const hint = hinted ? parseHint(hinted.values[0]) : undefined;
    if (hinted && !hint) return "cold";

    const read = await this.#read(hint?.row ?? rowKey(shape.pattern, parts), maxAgeMs, true);
    if (typeof read === "string") return read;
    const row = read.values[0];
    if (row == null && (hint || read.values[1] !== ABSENT)) return "cold";
    const { scope } = read.freshes[0] as Fresh;
    const { digest } = await source.session(scope);
    const last = this.#last;
    const { decoder } =
      last?.scope === scope && last.digest === digest ? last : await this.#access(source, scope, digest);
    if (!decoder) return "restricted";
    const columns = row == null ? undefined : decoder.split(row, parts);
    if (hint && !(columns && hintHolds(hint, decoder.names, columns))) return "cold";
    const value = row == null ? null : decoder.decode(columns);
    if (typeof value === "string") return value;
    if (hinted) hinted.keep?.();
    read.keep?.();
    return { value, freshes: read.freshes, postgresMs: 0 };
  }

  /** What comes from Redis has `keep`, to be called once it has proved to be a hit. */
  async #read(untagged: string, maxAgeMs: number, isRow = false): Promise<(Read & { keep?: () => void }) | Unusable> {
    const { store } = this;
    const tag = store.tagOf(untagged);
    const key = untagged + tag;
    const kept = store.local?.get(key) as { fresh: Fresh; values: Values } | undefined;
    const young = kept && store.young([this.table.name], tag, maxAgeMs);
    const isCurrent = young && young[0]?.identity === kept.fresh.identity && young[0].stamp === kept.fresh.stamp;
    if (isCurrent && isValidForRows(kept.fresh, this.table)) return { freshes: young, values: kept.values };

    const read = await store.read([this.table.name], tag, isRow ? [key, store.key("guard:", key)] : [key]);
    if (typeof read === "string") return read;
    const { freshes, values } = read;
    const fresh = freshes[0] as Fresh;
    if (!this.follower.confirms(fresh, this.table) && !isValidForRows(fresh, this.table)) return "not_fresh";
    return { freshes, values, keep: () => store.keep(key, { fresh, values }, 400 + (values[0]?.length ?? 0)) };
  }

  async #access(source: Source, scope: string, digest: string): Promise<{ decoder?: RowDecoder }> {
    const ask = async (connection: Connection): Promise<{ decoder?: RowDecoder }> => {
      const own = await connection.session(scope);
      const differing = own.digest ? await readAccess(connection, this.table) : undefined;
      const access = { decoder: differing && new RowDecoder(this.table, this.copy, differing) };
      this.#decoders.set(scope + own.digest, access);
      return access;
    };
    const key = scope + digest;
    const known = this.#decoders.get(key);
    if (known) this.#last = { scope, digest, ...known };
    return known ?? this.#questions.share(key + source.isHeld, Infinity, () => source.use(ask));
  }
}
