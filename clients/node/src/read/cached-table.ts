import type { ManifestCopy } from "../postgres/manifest-copy.js";
import { RowDecoder } from "../postgres/decoder.js";
import type { Row } from "../postgres/raw.js";
import { withGroupStamp } from "../protocol/fresh.js";
import { hintHolds, parseHint } from "../protocol/hint.js";
import { hintKey, rowKey } from "../protocol/keys.js";
import { groupKey, type List, listKey, memberDigest, parseListEntry } from "../protocol/list.js";
import type { TableEntry } from "../protocol/manifest.js";
import type { Token } from "../protocol/token.js";
import type { Route } from "../stats.js";
import type { Store, Unvouched, Vouched } from "./store.js";

const ABSENT = "-";

/** Looks for one table's rows in the cache. Each read gives its answer, or why there is none. */
export class CachedTable {
  readonly #decoder: RowDecoder;
  readonly #tableEntries: TableEntry[];

  constructor(
    private readonly store: Store,
    readonly tableEntry: TableEntry,
    copy: ManifestCopy,
  ) {
    this.#decoder = new RowDecoder(tableEntry, copy);
    this.#tableEntries = [tableEntry];
  }

  /** By the primary key, or by `lookup`. A row in the process comes without a promise. */
  row(
    lookup: string | undefined,
    parts: readonly string[],
    token?: Token,
  ): Row | null | Route | Promise<Row | null | Route> {
    if (lookup !== undefined) return this.#lookup(lookup, parts, token);
    if (parts.length !== this.tableEntry.shape.primary_key.length) return "unmanaged";
    const read = this.#readRow(rowKey(this.tableEntry.shape.pattern, parts), token);
    return read instanceof Promise ? read.then((done) => this.#rowIn(done)) : this.#rowIn(read);
  }

  async #lookup(lookup: string, values: readonly string[], token?: Token): Promise<Row | Route> {
    const { settings, name, version, options } = this.tableEntry;
    if (!options.lookups.includes(lookup)) return "unmanaged";
    const key = hintKey(settings.prefix, name, version, lookup, values);
    const tag = this.store.tagOf(key, settings);
    const hinted = await this.store.read(this.#tableEntries, tag, [key + tag], token);
    if (typeof hinted === "string") return hinted;
    const hint = parseHint(hinted.values[0]);
    if (!hint) return "miss";

    const read = await this.#readRow(hint.row, token);
    if (typeof read === "string") return read;
    const columns = this.#decoder.split(read.values[0] ?? "");
    if (!columns || !hintHolds(hint, this.#decoder.names, columns)) return "miss";
    return this.#keepIfHit(hinted, this.#keepIfHit(read, this.#decoder.decode(columns)));
  }

  /** A miss that found an entry gives the stamps that it is `outdated` by. */
  async list(list: List, token?: Token): Promise<Row[] | Route | { outdated: string }> {
    const { settings, name, options } = this.tableEntry;
    const key = listKey(settings.prefix, name, list);
    const group = groupKey(settings.prefix, name, options.lists ?? [], list);
    const tag = this.store.tagOf(group ?? key, settings);
    const read = await this.store.read(this.#tableEntries, tag, group ? [key + tag, group + tag] : [key + tag], token);
    if (typeof read === "string") return read;
    if (read.stamps === undefined) return "not_fresh";
    const entry = parseListEntry(read.values[0]);
    if (!entry) return "miss";
    const groupStamp = read.values[1];
    const current = group ? groupStamp && withGroupStamp(read.stamps, groupStamp) : read.stamps;
    if (!current || entry.stamps !== current) return { outdated: read.stamps };

    const members = await Promise.all(entry.members.map(async ([key]) => this.#readRow(key, token)));
    const rows: Row[] = [];
    for (const [index, member] of members.entries()) {
      if (typeof member === "string") return member;
      const text = member.values[0];
      if (text == null) return "miss";
      if (memberDigest(text) !== entry.members[index]?.[1]) return { outdated: read.stamps };
      this.store.keep(member);
      if (index < list.offset) continue;
      const row = this.#decoder.decode(this.#decoder.split(text));
      if (typeof row === "string") return row;
      rows.push(row);
    }
    return this.#keepIfHit(read, rows);
  }

  #readRow(untaggedKey: string, token?: Token): ReturnType<Store["read"]> {
    const { settings } = this.tableEntry;
    const tag = this.store.tagOf(untaggedKey, settings);
    const key = untaggedKey + tag;
    return this.store.read(this.#tableEntries, tag, [key, `${settings.prefix}:~guard:${key}`], token);
  }

  #rowIn(read: Vouched | Unvouched): Row | null | Route {
    if (typeof read === "string") return read;
    const [row, guard] = read.values;
    if (row == null) return this.#keepIfHit(read, guard === ABSENT ? null : "miss");
    return this.#keepIfHit(read, this.#decoder.decode(this.#decoder.split(row)));
  }

  #keepIfHit<T extends object | null | Route>(read: Vouched, answer: T): T {
    if (typeof answer !== "string") this.store.keep(read);
    return answer;
  }
}
