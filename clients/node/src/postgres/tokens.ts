import type { Pool } from "pg";
import { type OwnToken, TokenSequence } from "../protocol/token.js";
import { endOfTick } from "../sharing.js";
import { UNPARSED } from "./raw.js";

const [ANSWER_TIMEOUT_MS, RETRY_MS] = [1000, 1000];

type Answer = { position: string; backend: string };

/** Asks Postgres for its position on a connection of its own, one question at a time, for all the reads that wait. */
export class Tokens {
  /** When this process last committed something that may have been a write, by `performance.now()`. */
  wroteAt = -Infinity;
  alteredAt = -Infinity;
  readonly #sequence = new TokenSequence();
  #last?: { sentAt: number; answer: Promise<OwnToken | undefined> };
  #next?: Promise<OwnToken | undefined>;
  #answer?: Answer & { snapshot?: string; isQuiet: boolean };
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
      const token = this.#sequence.next(await this.#position(), own);
      [this.#answeredUpTo, this.#failedAt] = [sentAt, undefined];
      return token;
    } catch (error) {
      if (this.#failedAt === undefined && !this.pool.ending)
        process.emitWarning(`exact reads go to Postgres until it gives its position: ${String(error)}`, "Walcache");
      this.#failedAt = performance.now();
      return undefined;
    }
  }

  /** While Postgres is quiet, seeing that nothing has committed costs it far less than giving its position. */
  async #position(): Promise<string> {
    const last = this.#answer;
    if (last?.isQuiet) {
      const { position, backend } = await this.#select("pg_catalog.pg_current_snapshot() AS position");
      if (position === last.snapshot && backend === last.backend) return last.position;
    }
    const { position, backend } = await this.#select(`${this.schema}.position()`);
    const [, safe, insert, snapshot] = position.split(" ");
    const isQuiet = safe === insert && snapshot === last?.snapshot && backend === last?.backend;
    this.#answer = { position, backend, snapshot, isQuiet };
    return position;
  }

  /** Another backend may belong to another life of the database. */
  async #select(column: string): Promise<Answer> {
    const text = `SELECT ${column}, pg_catalog.pg_backend_pid() AS backend`;
    const question = { text, types: UNPARSED, query_timeout: ANSWER_TIMEOUT_MS };
    return (await this.pool.query<Answer>(question)).rows[0] ?? { position: "", backend: "" };
  }
}
