import { debuglog } from "node:util";

const OWN_REASONS = ["redis_down", "not_fresh", "token", "no_token", "no_plan", "backed_off", "undecodable"] as const;
const REFUSALS = ["unsupported", "unmanaged", "no_table", "restricted", "locking", "volatile", "too_large"] as const;
const REASONS = [...OWN_REASONS, "transaction", "session", ...REFUSALS] as const;

/** Why the cache could not be used for a read. More reasons may be added. */
export type FallbackReason = (typeof REASONS)[number];

/** Why a read was not a hit: nothing was cached, what was cached is outdated, or the cache could not be used. */
export interface Miss {
  readonly reason: "cold" | "outdated" | FallbackReason;
  readonly detail?: string;
}

/** A newer daemon may refuse a plan for a reason that this reader does not know. */
export function reasonOf(refusal: string): FallbackReason {
  return REASONS.find((reason) => reason === refusal) ?? "unsupported";
}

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
  work.catch((error: Error | undefined) => debug("%s failed: %s", what, error?.message));
}

export class Counters {
  #hits = 0;
  #misses = 0;
  readonly #fallbacks = Object.fromEntries(REASONS.map((reason) => [reason, 0])) as Stats["fallbacks"];

  /** With no `miss`, it counts a hit. `subject` is logged, so it must hold no value. */
  add(miss: Miss | undefined, subject: string): void {
    if (!miss) this.#hits++;
    else if (miss.reason === "cold" || miss.reason === "outdated") this.#misses++;
    else this.#fallbacks[miss.reason]++;
    if (miss && debug.enabled) debug("%s: %s", [miss.reason, miss.detail].filter(Boolean).join(", "), subject);
  }

  snapshot(): Stats {
    return { hits: this.#hits, misses: this.#misses, fallbacks: { ...this.#fallbacks } };
  }
}
