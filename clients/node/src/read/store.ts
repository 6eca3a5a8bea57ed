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

/** One table's fresh key in one bucket, as it was last read. It is timed from `sentAt`. */
class Watch {
  fresh?: Fresh;
  sentAt = -Infinity;
  expiresAt = -Infinity;
  /** Whether the table has been seen to change. Finding the marks of others would be wasted. */
  isWritten = false;
  #text?: string | null;
  #applied?: Position;

  constructor(
    readonly prefix: string,
    readonly key: string,
  ) {}

  see(text: string | null | undefined, applied: Position | undefined): Fresh | undefined {
    if (text === this.#text && applied === this.#applied) return this.fresh;
    const fresh = parseFresh((this.#text = text), (this.#applied = applied));
    if (fresh && this.fresh && fresh.stamp !== this.fresh.stamp) this.isWritten = true;
    return (this.fresh = fresh);
  }
}

/** Redis, with the newest of the daemon's keys that it has shown, and what the process keeps of rows and entries. */
export class Store {
  /** Nothing is looked up until there is one. */
  manifest?: Manifest;
  /** The last position key of any bucket. */
  applied?: Position;
  /** Holds nothing that a caller is given, so that none can change what another gets. */
  readonly local?: LRUCache<string, object>;
  #appliedText?: string | null;
  #home?: Position;
  #homeReadAt = -Infinity;
  #noMarksUntil = 0;
  readonly #byTable = new Map<string, Watch>();
  readonly #byKey = new Map<string, Watch>();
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
    return this.#watch(table, this.homeTag).isWritten;
  }

  noteWritten(table: string): void {
    this.#watch(table, this.homeTag).isWritten = true;
  }

  isWorthAsking(postgresMs: number): boolean {
    return this.link.beats(postgresMs, () => this.read([], this.homeTag));
  }

  /** The home bucket's position key as it was lately read, if it is of this database. */
  position(): Position | Unusable | Promise<Position | Unusable> {
    const own = () => (this.#home?.marker === this.manifest?.marker && this.#home) || "not_fresh";
    if (performance.now() - this.#homeReadAt <= (own() === "not_fresh" ? RECHECK_MS : POSITION_MAX_AGE_MS))
      return own();
    return this.read([], this.homeTag).then((read) => (read === "redis_down" ? read : own()));
  }

  /** The tables' last fresh keys, unless one has run out or was read more than `maxAgeMs` ago. */
  young(tables: readonly string[], tag: string, maxAgeMs: number): Fresh[] | undefined {
    const now = performance.now();
    const freshes = tables.map((table) => {
      const { fresh, sentAt, expiresAt } = this.#watch(table, tag);
      return now < expiresAt && now - sentAt < maxAgeMs ? fresh : undefined;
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
    const freshKeys = tables.map((table) => this.#watch(table, tag).key);
    const reply = await this.#mgets.add(tag, [...freshKeys, ...keys]);
    if (!reply) return "redis_down";
    const freshes = freshKeys.map((key) => reply.get(key));
    if (freshes.includes(undefined)) return "not_fresh";
    const values = keys.map((key) => reply.get(key)).map((value) => (typeof value === "string" ? value : null));
    return { freshes: freshes as Fresh[], values };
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

  #watch(table: string, tag: string): Watch {
    const { prefix } = this.settings;
    let watch = this.#byTable.get(table + tag);
    if (watch?.prefix === prefix) return watch;
    this.#byTable.set(table + tag, (watch = new Watch(prefix, this.key("fresh:", table + tag))));
    this.#byKey.set(watch.key, watch);
    return watch;
  }

  /** Gives each key's text, or for a fresh key what that says. */
  async #mget(tag: string, keys: string[]) {
    const sentAt = performance.now();
    const positionKey = this.key("position", tag);
    const watches = keys.map((key) => this.#byKey.get(key));
    const timed = watches.filter((watch) => watch && sentAt - watch.sentAt >= PTTL_EVERY_MS) as Watch[];
    let timesToLive: number[] = [];
    const texts = await this.link.read(positionKey, (client) => {
      // A user who may not run PTTL still gets hits from Redis.
      const asked = timed.map(({ key }) => client.pttl(key).catch(() => 0));
      const texts = client.mget([...keys, positionKey]);
      return asked.length === 0
        ? texts
        : Promise.all([Promise.all(asked), texts]).then((both) => ((timesToLive = both[0]), both[1]));
    });
    if (!texts) return undefined;
    if (texts.at(-1) !== this.#appliedText) this.applied = parsePosition((this.#appliedText = texts.at(-1)));
    const { applied } = this;
    if (!applied) this.link.relocate();
    if (tag === this.homeTag) {
      this.#home = applied;
      this.#homeReadAt = sentAt;
    }
    // Redis counts in whole milliseconds. A value that is read with no PTTL is newer than the one that was timed.
    timed.forEach((watch, at) => Object.assign(watch, { sentAt, expiresAt: sentAt + (timesToLive[at] ?? 0) - 1 }));
    const reply = new Map<string, Fresh | string | null | undefined>();
    watches.forEach((watch, at) => reply.set(keys[at] as string, watch ? watch.see(texts[at], applied) : texts[at]));
    return reply;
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
