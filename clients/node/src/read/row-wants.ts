import { LRUCache } from "lru-cache";
import { splitWants } from "../protocol/want.js";
import { Backoff } from "./backoff.js";

const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [20, 60_000];
/** The daemon's read of a wanted row costs Postgres about twice what a hit saves. */
const [TRIAL_EVERY, WANTS_PER_HIT] = [64, 0.5];

type Parts = readonly string[];

/** Chooses the rows of one table to ask the daemon for. Each want costs Postgres a query, so those that bring no hit get rare. */
export class RowWants {
  readonly #backoff = new Backoff(TRIAL_EVERY);
  readonly #unanswered = new LRUCache<string, { pauseMs: number; until: number }>({
    maxSize: 256 << 10,
    sizeCalculation: (_, key) => key.length + 200,
  });

  hit(by: string | undefined, key: Parts): void {
    this.#backoff.repay(WANTS_PER_HIT);
    if (this.#unanswered.size > 0) this.#unanswered.delete(JSON.stringify([by, key]));
  }

  /** The wants for keys that one query has just read. */
  missed(table: string, by: string | undefined, keys: readonly Parts[]): string[] {
    const now = performance.now();
    if (keys.length === 0 || !this.#backoff.admits(JSON.stringify([by, keys]), now)) return [];
    this.#backoff.stored();
    const due = keys.filter((parts) => {
      const key = JSON.stringify([by, parts]);
      const { pauseMs, until } = this.#unanswered.get(key) ?? { pauseMs: FIRST_PAUSE_MS, until: now };
      if (now >= until)
        this.#unanswered.set(key, { pauseMs: Math.min(2 * pauseMs, LONGEST_PAUSE_MS), until: now + pauseMs });
      return now >= until;
    });
    return splitWants(due, (keys) => ({ table, by, keys }));
  }
}
