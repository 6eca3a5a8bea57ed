import type { Pool } from "pg";
import { type OwnToken, TokenSequence } from "../protocol/token.js";
import { endOfTick } from "../sharing.js";
import { UNPARSED } from "./raw.js";

const [ANSWER_TIMEOUT_MS, RETRY_MS] = [1000, 1000];

/** Asks Postgres for its position on a connection of its own, one question at a time, for all the reads that wait. */
export class Tokens {
  /** When this process last committed something that may have been a write, by `performance.now()`. */
  wroteAt = -Infinity;
  alteredAt = -Infinity;
  readonly #sequence = new TokenSequence();
  #last?: { sentAt: number; answer: Promise<OwnToken | undefined> };
  #next?: Promise<OwnToken | undefined>;
  #answeredUpTo = 0;
  #failedAt?: number;

  constructor(
    private readonly pool: Pool,
    private readonly schema: string,
  ) {}

  committed(alteredCatalog: boolean): void {
    this.wroteAt = performance.now();
    if (alteredCatalog) this.alteredAt = this.wroteAt;
  }

  /** The answer to a question that was sent after `time`, or nothing if Postgres gives none. */
  after(time: number): Promise<OwnToken | undefined> | undefined {
    if (this.#failedAt !== undefined) {
      // No read waits for a connection that has failed.
      if (performance.now() - this.#failedAt > RETRY_MS) this.#next ??= this.#askInTurn();
      return undefined;
    }
    return this.#last && this.#last.sentAt > time ? this.#last.answer : (this.#next ??= this.#askInTurn());
  }

  async #askInTurn(): Promise<OwnToken | undefined> {
    await this.#last?.answer;
    // The callers that the last answer has served may be about to read again.
    await endOfTick();
    const sentAt = performance.now();
    if (this.#failedAt !== undefined) this.#failedAt = sentAt;
    this.#next = undefined;
    return (this.#last = { sentAt, answer: this.#ask(sentAt) }).answer;
  }

  async #ask(sentAt: number): Promise<OwnToken | undefined> {
    const own = { wrote: this.wroteAt >= this.#answeredUpTo, altered: this.alteredAt >= this.#answeredUpTo };
    try {
      const question = { text: `SELECT ${this.schema}.position()`, types: UNPARSED, query_timeout: ANSWER_TIMEOUT_MS };
      const { rows } = await this.pool.query<{ position: string }>(question);
      const token = this.#sequence.next(rows[0]?.position ?? "", own);
      [this.#answeredUpTo, this.#failedAt] = [sentAt, undefined];
      return token;
    } catch (error) {
      if (this.#failedAt === undefined && !this.pool.ending)
        process.emitWarning(`exact reads go to Postgres until it gives its position: ${String(error)}`, "Walcache");
      this.#failedAt = performance.now();
      return undefined;
    }
  }
}
