import { LRUCache } from "lru-cache";
import { type Fresh, parseFresh, parsePosition, type Position } from "../protocol/fresh.js";
import { bucketTag } from "../protocol/keys.js";
import type { Manifest, Settings } from "../protocol/manifest.js";
import { ignoreRefusal, type Link } from "../redis/link.js";
import { Batcher } from "../sharing.js";

/** A fresh key's time to live is asked for no more often than this. */
const PTTL_EVERY_MS = 5;
/** How long Redis is left alone after it had nothing of this database. */
export const RECHECK_MS = 50;
const [POSITION_MAX_AGE_MS, NO_MARKS_MS] = [1000, 60_000];

export type Unusable = "redis_down" | "not_fresh";
export type Values = (string | null)[];

/** What one `MGET` gave: the fresh key of each table that was asked for, and the value of each other key. */
export type Read = Readonly<{ freshes: readonly Fresh[]; values: Values }>;

/** Redis, with the newest of the daemon's keys that it has shown, and what the process keeps of rows and entries. */
export class Store {
  /** Nothing is looked up until there is one. */
  manifest?: Manifest;
  /** The last position key of any bucket. */
  applied?: Position;
  /** Holds nothing that a caller is given, so that none can change what another gets. */
  readonly local?: LRUCache<string, object>;
  /** The fresh keys of the tables that have been seen to change. Finding the marks of others would be wasted. */
  readonly #written = new Set<string>();
  #home?: Position;
  #homeReadAt = -Infinity;
  #noMarksUntil = 0;
  readonly #freshes = new Map<string, { fresh?: Fresh; sentAt: number; expiresAt: number }>();
  readonly #mgets = new Batcher((tag, keys) => this.#mget(tag, keys));
  readonly #zmscores = new Batcher((key, members) => this.#zmscore(key, members));

  constructor(
    readonly link: Link,
    localBytes: number,
  ) {
    if (localBytes > 0) this.local = new LRUCache({ maxSize: localBytes });
  }

  get settings(): Settings {
    return (this.manifest as Manifest).settings;
  }

  get homeTag(): string {
    return this.settings.sharded || this.link.isCluster ? "{00}" : "";
  }

  /** False for a while after Redis has refused to show marks. */
  get checksMarks(): boolean {
    return performance.now() >= this.#noMarksUntil;
  }

  tagOf(untaggedKey: string): string {
    return this.homeTag && bucketTag(untaggedKey);
  }

  key(kind: string, rest = ""): string {
    return `${this.settings.prefix}:~${kind}${rest}`;
  }

  isWritten(table: string): boolean {
    return this.#written.has(this.key("fresh:", table + this.homeTag));
  }

  noteWritten(table: string): void {
    this.#written.add(this.key("fresh:", table + this.homeTag));
  }

  isWorthAsking(postgresMs: number): boolean {
    return this.link.beats(postgresMs, () => this.read([], this.homeTag));
  }

  /** The home bucket's position key as it was lately read, if it is of this database. */
  async position(): Promise<Position | Unusable> {
    const own = () => (this.#home?.marker === this.manifest?.marker ? this.#home : undefined);
    const isDue = performance.now() - this.#homeReadAt > (own() ? POSITION_MAX_AGE_MS : RECHECK_MS);
    return isDue && (await this.read([], this.homeTag)) === "redis_down" ? "redis_down" : (own() ?? "not_fresh");
  }

  /** The tables' last fresh keys, unless one has run out or was read more than `maxAgeMs` ago. */
  young(tables: readonly string[], tag: string, maxAgeMs: number): Fresh[] | undefined {
    const now = performance.now();
    const freshes = tables.map((table) => {
      const seen = this.#freshes.get(this.key("fresh:", table + tag));
      return seen && now < seen.expiresAt && now - seen.sentAt < maxAgeMs ? seen.fresh : undefined;
    });
    return freshes.includes(undefined) ? undefined : (freshes as Fresh[]);
  }

  /** In the home bucket, and from Redis unless they are young. */
  async freshes(tables: readonly string[], maxAgeMs: number): Promise<readonly Fresh[] | Unusable> {
    const young = this.young(tables, this.homeTag, maxAgeMs);
    const read = young ? { freshes: young } : await this.read(tables, this.homeTag);
    return typeof read === "string" ? read : read.freshes;
  }

  /** `keys` carry `tag`. */
  async read(tables: readonly string[], tag: string, keys: readonly string[] = []): Promise<Read | Unusable> {
    const freshKeys = tables.map((table) => this.key("fresh:", table + tag));
    const reply = await this.#mgets.add(tag, [...freshKeys, ...keys]);
    if (!reply) return "redis_down";
    const freshes = freshKeys.map((key) => reply.freshes.get(key));
    if (freshes.includes(undefined)) return "not_fresh";
    return { freshes: freshes as Fresh[], values: keys.map((key) => reply.values.get(key) ?? null) };
  }

  /** The scores in the table's change set. There are none if Redis fails. */
  async scores(table: string, members: readonly string[]): Promise<Values> {
    const scores = await this.#zmscores.add(this.key("changes:", table + this.homeTag), members);
    return members.map((member) => scores.get(member) ?? null);
  }

  /** `bytes` is the size of its text. */
  keep(key: string, value: object, bytes: number): void {
    this.local?.set(key, value, { size: bytes + key.length + 400 });
  }

  set(key: string, value: string, ttlMs: number): void {
    this.link.write(key, value, (client) => client.set(key, value, "PX", ttlMs));
  }

  publish(want: string): void {
    this.link.write(this.key("position", this.homeTag), want, async (client) => {
      // A Cluster's node counts only its own listeners.
      if ((await client.publish(this.key("want"), want)) === 0 && !client.isCluster) this.link.relocate();
    });
  }

  async #mget(tag: string, keys: string[]) {
    const [sentAt, positionKey, freshHead] = [performance.now(), this.key("position", tag), this.key("fresh:")];
    const freshKeys = keys.filter((key) => key.startsWith(freshHead));
    const timed = freshKeys.filter((key) => !(sentAt - (this.#freshes.get(key)?.sentAt ?? -Infinity) < PTTL_EVERY_MS));
    const reply = await this.link.read(positionKey, (client) => {
      // A user who may not run PTTL still gets hits from Redis.
      const timesToLive = Promise.all(timed.map((key) => client.pttl(key).catch(() => 0)));
      return Promise.all([timesToLive, client.mget([...keys, positionKey])]);
    });
    if (!reply) return undefined;
    const [timesToLive, texts] = reply;
    const values = new Map(keys.map((key, at) => [key, texts[at]]));
    const applied = (this.applied = parsePosition(texts.at(-1)));
    if (!applied) this.link.relocate();
    if (tag === this.homeTag) [this.#home, this.#homeReadAt] = [applied, sentAt];
    // Redis counts in whole milliseconds. A value that is read with no PTTL is newer than the one that was timed.
    const freshes = new Map(freshKeys.map((key) => [key, parseFresh(values.get(key), applied)]));
    for (const [key, fresh] of freshes)
      if (fresh && (this.#freshes.get(key)?.fresh ?? fresh).stamp !== fresh.stamp) this.#written.add(key);
    timed.forEach((key, at) => this.#freshes.set(key, { sentAt, expiresAt: sentAt + (timesToLive[at] ?? 0) - 1 }));
    for (const [key, fresh] of freshes) Object.assign(this.#freshes.get(key) ?? {}, { fresh });
    return { values, freshes };
  }

  async #zmscore(key: string, members: string[]): Promise<Map<string, string | null | undefined>> {
    const refused = (error: Error): undefined => {
      if (error.message.startsWith("NOPERM")) this.#noMarksUntil = performance.now() + NO_MARKS_MS;
      return ignoreRefusal(error);
    };
    const scores = await this.link.read(key, (client) => client.zmscore(key, members).catch(refused));
    return new Map(members.map((member, at) => [member, scores?.[at]]));
  }
}
