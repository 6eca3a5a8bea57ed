// Decides whether what the cache holds is new enough for one read. Rows and statements both come through here.

import { setTimeout as sleep } from "node:timers/promises";
import type { Tokens } from "../postgres/tokens.js";
import { covers, type Fresh } from "../protocol/fresh.js";
import type { OwnToken, Token } from "../protocol/token.js";
import { RECHECK_MS, type Store } from "./store.js";

/** How old the fresh keys may be by which the process judges what it keeps. A token makes up for the longer time. */
const [YOUNG_MS, YOUNG_IF_EXACT_MS] = [10, 100];
const [SHORTEST_WAIT_MS, LONGEST_WAIT_MS] = [2, 100];
const PROBE_EVERY_MS = 200;

/** What a reader asks of its reads beyond the bound. */
export type Demand = Readonly<{ after?: Token; isExact: boolean }>;

/** Something cached, which is Postgres's answer as far as `freshes` reach. */
export type Found<T> = Readonly<{ value: T; freshes: readonly Fresh[]; postgresMs: number }>;

function isFound(result: object | string): result is Found<unknown> {
  return typeof result === "object" && "value" in result;
}

function followOwnDdl(freshes: readonly Fresh[], token: OwnToken): boolean {
  return freshes.every(({ probed }) => probed > token.alteredAt);
}

export class Consistency {
  /** The token of a wait that failed. Nobody waits again until the daemon has passed it. */
  #awaited?: { token: Token; since: number; checkedAt: number };
  #probedAt = -Infinity;

  constructor(
    private readonly store: Store,
    private readonly tokens: Tokens,
    private readonly allowStaleMs: number,
  ) {}

  /** Once the daemon has been behind for long, only one exact read now and then finds out whether it still is. */
  isStalled({ isExact }: Demand, now: number): boolean {
    const awaited = isExact && this.#isBehind() && this.#awaited;
    if (!awaited || now - awaited.since < LONGEST_WAIT_MS) return false;
    if (now - awaited.checkedAt < RECHECK_MS) return true;
    awaited.checkedAt = now;
    if (now - awaited.since > 10 * LONGEST_WAIT_MS) this.store.link.relocate();
    return false;
  }

  /** Looks until what is found meets the demand. `look` may use fresh keys up to `maxAgeMs` old. A miss takes no token. */
  async find<Result extends object | string>(
    { after, isExact }: Demand,
    arrivedAt: number,
    look: (maxAgeMs: number) => Result | Promise<Result>,
  ): Promise<Result | "token" | "no_token"> {
    const isCovered = (found: Found<unknown>, token?: Token) => found.freshes.every((fresh) => covers(fresh, token));
    let found: Result = await look(isExact ? YOUNG_IF_EXACT_MS : YOUNG_MS);
    if (after && isFound(found) && !isCovered(found, after)) found = await look(0);
    if (!isFound(found)) return found;
    if (!isCovered(found, after)) return "token";

    // A read that is not exact still sees this process's writes, until the bound has them.
    const bound = this.store.settings.max_staleness_ms;
    const { wroteAt } = this.tokens;
    if (!isExact && wroteAt < arrivedAt - bound) return found;
    const allowedMs = isExact ? Math.min(this.allowStaleMs, bound) : bound;
    const token = await this.tokens.after(Math.min(arrivedAt, Math.max(arrivedAt - allowedMs, wroteAt)));
    if (!token) return "no_token";

    const waitUntil = performance.now() + Math.min(Math.max(found.postgresMs, SHORTEST_WAIT_MS), LONGEST_WAIT_MS);
    for (let looks = 0; isFound(found); looks++) {
      const isProbed = followOwnDdl(found.freshes, token);
      if (isProbed && isCovered(found, token)) return found;
      if (looks > 0) {
        if (found.freshes[0]?.marker !== token.marker || this.#isBehind()) return "token";
        if (!isProbed || performance.now() >= waitUntil) return this.#giveUp(token, isProbed);
        await sleep(1);
      }
      found = await look(0);
    }
    return found;
  }

  /** Until the daemon has seen this process's own DDL, a plan may not be true of a result. */
  async mayStore(freshes: readonly Fresh[]): Promise<boolean> {
    const { alteredAt } = this.tokens;
    if (alteredAt === -Infinity) return true;
    const token = await this.tokens.after(alteredAt);
    if (!token) return false;
    const isProbed = followOwnDdl(freshes, token);
    if (!isProbed) this.#giveUp(token, isProbed);
    return isProbed;
  }

  #giveUp(token: OwnToken, isProbed: boolean): "token" {
    const now = performance.now();
    if (isProbed) this.#awaited = { token, since: now, checkedAt: now };
    else if (now - this.#probedAt > PROBE_EVERY_MS) {
      this.#probedAt = now;
      this.store.publish(JSON.stringify({ probe: token.alteredAt.toString(16) }));
    }
    return "token";
  }

  #isBehind(): boolean {
    const [token, { applied }] = [this.#awaited?.token, this.store];
    if (token && (applied?.marker !== token.marker || covers(applied, token))) this.#awaited = undefined;
    return this.#awaited !== undefined;
  }
}
