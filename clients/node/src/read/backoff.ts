import { crc32 } from "node:zlib";

const [UNREAD_LIMIT, TRIAL_EVERY, RECENT_VALUES] = [64, 16, 1024];
const [OUTDATED_LIMIT, FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [8, 1000, 8000];

/** Leaves the cache out where what is stored goes unread: because its values never repeat, or it is always outdated. */
export class Backoff {
  #reads = 0;
  /** Checksums, so that the values take little room and none is kept. */
  #recent?: Uint32Array;
  #sinceHit = { stored: 0, outdated: 0, stamps: "", pauseMs: FIRST_PAUSE_MS, pausedUntil: 0 };

  constructor(private readonly trialEvery = TRIAL_EVERY) {}

  /** Whether a read with these values should use the cache. */
  admits(values: string, now: number): boolean {
    if (now < this.#sinceHit.pausedUntil) return false;
    const [recent, checksum] = [(this.#recent ??= new Uint32Array(RECENT_VALUES)), crc32(values)];
    const isTrial = this.#reads % this.trialEvery === 0;
    const admits = this.#sinceHit.stored < UNREAD_LIMIT || isTrial || recent.includes(checksum);
    recent[this.#reads++ % RECENT_VALUES] = checksum;
    return admits;
  }

  hit(): void {
    this.#sinceHit = { stored: 0, outdated: 0, stamps: "", pauseMs: FIRST_PAUSE_MS, pausedUntil: 0 };
  }

  /** For a hit that makes up for only that many stores. */
  repay(stores: number): void {
    this.#sinceHit.stored = Math.max(0, Math.min(this.#sinceHit.stored, UNREAD_LIMIT + 1) - stores);
  }

  stored(): void {
    this.#sinceHit.stored++;
  }

  /** One change outdates many entries, so those that are found under the same present `stamps` count once. */
  outdated(stamps: string, now: number): void {
    const since = this.#sinceHit;
    if (stamps === since.stamps) return;
    since.stamps = stamps;
    if (++since.outdated % OUTDATED_LIMIT > 0) return;
    since.pausedUntil = now + since.pauseMs;
    since.pauseMs = Math.min(2 * since.pauseMs, LONGEST_PAUSE_MS);
  }
}
