import { LRUCache } from "lru-cache";
import type { Fresh } from "../protocol/fresh.js";

const YOUNG_MS = 10;
/** Roughly what the strings, the array and the cache's own records of one entry take beyond their text. */
const ENTRY_OVERHEAD = 300;

export type Values = readonly (string | null)[];

/** Keeps what Redis answered, as text, so that no caller can change what another gets. */
export class Local {
  readonly #entries: LRUCache<string, { stamps: string; values: Values }>;
  readonly #newest = new Map<string, { fresh: Fresh | undefined; youngUntil: number }>();

  constructor(bytes: number) {
    this.#entries = new LRUCache({
      maxSize: bytes,
      sizeCalculation: ({ values }, key) =>
        values.reduce((sum, value) => sum + Buffer.byteLength(value ?? ""), ENTRY_OVERHEAD + Buffer.byteLength(key)),
    });
  }

  /** `timeToLive` is what a `PTTL` gave that was sent at `sentAt`, just ahead of the read. */
  sawFreshKey(key: string, fresh: Fresh | undefined, sentAt: number, timeToLive: number): void {
    // Redis counts in whole milliseconds.
    this.#newest.set(key, { fresh, youngUntil: sentAt + Math.min(YOUNG_MS, timeToLive - 1) });
  }

  /** The newest value seen of a fresh key, while it is young. */
  youngFresh(key: string, now: number): Fresh | undefined {
    const newest = this.#newest.get(key);
    return newest && now < newest.youngUntil ? newest.fresh : undefined;
  }

  keep(key: string, stamps: string, values: Values): void {
    this.#entries.set(key, { stamps, values });
  }

  get(key: string, stamps: string): Values | undefined {
    const entry = this.#entries.get(key);
    return entry?.stamps === stamps ? entry.values : undefined;
  }
}
