import { debuglog } from "node:util";

const REASONS = [
  "redis_down",
  "not_fresh",
  "token",
  "unmanaged",
  "undecodable",
  "no_table",
  "restricted",
  "locking",
  "volatile",
  "too_large",
  "transaction",
] as const;

/** Why the cache could not be used for a read. More reasons may be added. */
export type FallbackReason = (typeof REASONS)[number];

/** Why a read was not a hit. */
export type Route = "miss" | FallbackReason;

/** Each key, list and query counts once. */
export interface Stats {
  hits: number;
  misses: number;
  fallbacks: Record<FallbackReason, number>;
}

/** Writes to standard error under `NODE_DEBUG=walcache`. */
export const debug = debuglog("walcache");

/** For work that nobody awaits, whose failure only costs hits. */
export function inBackground(what: string, work: Promise<unknown>): void {
  work.catch((error: unknown) =>
    debug("%s failed: %s", what, error instanceof Error ? error.message : "no reason given"),
  );
}

export class Counters {
  hits = 0;
  #misses = 0;
  readonly #fallbacks = Object.fromEntries(REASONS.map((reason) => [reason, 0])) as Stats["fallbacks"];

  /** `subject` is logged, so it must hold no value. */
  noHit(why: Route, subject: string): void {
    if (why === "miss") this.#misses++;
    else this.#fallbacks[why]++;
    if (debug.enabled) debug("%s: %s", why, subject);
  }

  snapshot(): Stats {
    return { hits: this.hits, misses: this.#misses, fallbacks: { ...this.#fallbacks } };
  }
}
