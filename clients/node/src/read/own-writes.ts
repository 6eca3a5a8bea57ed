import { type Token, UNCOVERED } from "../protocol/token.js";
import { inBackground } from "../stats.js";

/**
 * Makes this process's reads see what it has committed through the pool.
 * A token covers every earlier commit, so none is taken until a read needs it, and a write costs no round trip more.
 */
export class OwnWrites {
  #commits = 0;
  #committedAt?: number;
  #alteredAt = -Infinity;
  #token?: Token;
  #isAsking = false;

  constructor(private readonly takeToken: () => Promise<Token>) {}

  committed(alteredSchema: boolean): void {
    this.#commits++;
    this.#committedAt = performance.now();
    this.#token = undefined;
    if (alteredSchema) this.#alteredAt = this.#committedAt;
  }

  /** What a read that begins now must carry. The bound alone covers older commits. */
  token(maxStalenessMs: number): Token | undefined {
    if (this.#committedAt === undefined) return undefined;
    const coveredUpTo = performance.now() - maxStalenessMs;
    if (this.#committedAt < coveredUpTo) return undefined;
    if (this.#alteredAt >= coveredUpTo) return UNCOVERED;
    if (!this.#token && !this.#isAsking) inBackground("taking a token", this.#ask());
    return this.#token ?? UNCOVERED;
  }

  async #ask(): Promise<void> {
    const commits = this.#commits;
    this.#isAsking = true;
    const token = await this.takeToken().finally(() => (this.#isAsking = false));
    if (commits === this.#commits) this.#token = token;
  }
}
