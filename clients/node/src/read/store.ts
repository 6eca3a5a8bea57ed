import { disagrees, type Fresh, refusal, parseFresh, stampsOf } from "../protocol/fresh.js";
import { bucketTag } from "../protocol/keys.js";
import type { TableEntry, Settings } from "../protocol/manifest.js";
import { type Token, UNCOVERED } from "../protocol/token.js";
import type { Breaker } from "../redis/breaker.js";
import { MgetBatcher } from "../redis/mget.js";
import { inBackground } from "../stats.js";
import { Local, type Values } from "./local.js";

/** Values that were read with fresh keys that all vouch for rows. */
export interface Vouched {
  readonly values: Values;
  /** The current stamps of all the tables, if their fresh keys vouch for entries too. */
  readonly stamps: string | undefined;
  /** The key to keep the values under in the process, unless they came from there. */
  readonly keepAs?: string;
}

export type Unvouched = "redis_down" | "not_fresh" | "token";

function vouch(
  tableEntries: readonly TableEntry[],
  freshes: readonly (Fresh | undefined)[],
  token?: Token,
): Unvouched | { stamps?: string } {
  let stamps: string | undefined = "";
  let at = 0;
  for (const tableEntry of tableEntries) {
    const fresh = freshes[at++];
    const reason = refusal(fresh, tableEntry, token);
    if (reason) return reason;
    const own = fresh && stampsOf(fresh, tableEntry);
    stamps = own === undefined || stamps === undefined ? undefined : stamps ? `${stamps},${own}` : own;
  }
  return { stamps };
}

/** Redis, and the process's own copy of it. It gives nothing that a fresh key does not vouch for. */
export class Store {
  readonly #batcher: MgetBatcher;
  readonly #local?: Local;
  /** The last value of each fresh key, which mostly is the next one too. */
  readonly #parsed = new Map<string, { text: string; fresh: Fresh | undefined }>();

  constructor(
    private readonly breaker: Breaker,
    localBytes: number,
    private readonly onOtherManifest: () => void,
  ) {
    this.#local = localBytes > 0 ? new Local(localBytes) : undefined;
    this.#batcher = new MgetBatcher(breaker, localBytes > 0);
  }

  get isUp(): boolean {
    return this.breaker.client !== undefined;
  }

  tagOf(untaggedKey: string, settings: Settings): string {
    return settings.sharded || this.breaker.client?.isCluster ? bucketTag(untaggedKey) : "";
  }

  /** Reads `keys`, which carry `tag`, together with the fresh key of each table. */
  read(
    tableEntries: readonly TableEntry[],
    tag: string,
    keys: [string, ...string[]],
    token?: Token,
  ): Vouched | Unvouched | Promise<Vouched | Unvouched> {
    if (!this.isUp) return "redis_down";
    if (token === UNCOVERED) return "token";
    return this.#fromProcess(tableEntries, tag, keys[0], token) ?? this.#fromRedis(tableEntries, tag, keys, token);
  }

  /** Call this once the values have proved to be a hit. */
  keep({ values, stamps, keepAs }: Vouched): void {
    if (keepAs !== undefined && stamps !== undefined) this.#local?.keep(keepAs, stamps, values);
  }

  set(key: string, value: string, ttlMs: number): void {
    const { client } = this.breaker;
    if (client) inBackground("storing a result", client.set(key, value, "PX", ttlMs));
  }

  publish({ settings, freshKey }: TableEntry, wants: readonly string[]): void {
    const { client } = this.breaker;
    if (!client) return;
    for (const want of wants) {
      const published = client.publish(`${settings.prefix}:~want`, want).then((listeners) => {
        // A Cluster's node counts only its own listeners.
        if (listeners === 0 && !client.isCluster) this.breaker.relocate(freshKey);
      });
      inBackground("publishing a want", published);
    }
  }

  #fromProcess(tableEntries: readonly TableEntry[], tag: string, key: string, token?: Token): Vouched | undefined {
    const local = this.#local;
    if (!local) return undefined;
    const now = performance.now();
    const verdict = vouch(
      tableEntries,
      tableEntries.map(({ freshKey }) => local.youngFresh(freshKey + tag, now)),
      token,
    );
    const stamps = typeof verdict === "string" ? undefined : verdict.stamps;
    const values = stamps === undefined ? undefined : local.get(key, stamps);
    return values && { values, stamps };
  }

  #fromRedis(
    tableEntries: readonly TableEntry[],
    tag: string,
    keys: [string, ...string[]],
    token?: Token,
  ): Promise<Vouched | Unvouched> {
    const mget = this.#batcher.next(tag);
    const positions = tableEntries.map(({ freshKey }) => mget.addFreshKey(freshKey + tag));
    const first = mget.add(keys);
    return mget.reply.then((reply) => {
      if (!reply) return "redis_down";
      const freshes = tableEntries.map((tableEntry, index) => {
        const position = positions[index] as number;
        const key = mget.keys[position] as string;
        const fresh = this.#parse(key, reply.values[position] ?? "");
        this.#local?.sawFreshKey(key, fresh, reply.sentAt, reply.timesToLive?.get(position) ?? 0);
        if (!fresh) this.breaker.relocate(key);
        else if (disagrees(fresh, tableEntry)) this.onOtherManifest();
        return fresh;
      });
      const verdict = vouch(tableEntries, freshes, token);
      if (typeof verdict === "string") return verdict;
      return { values: reply.values.slice(first, first + keys.length), stamps: verdict.stamps, keepAs: keys[0] };
    });
  }

  #parse(key: string, text: string): Fresh | undefined {
    let last = this.#parsed.get(key);
    if (last?.text !== text) this.#parsed.set(key, (last = { text, fresh: parseFresh(text) }));
    return last.fresh;
  }
}
