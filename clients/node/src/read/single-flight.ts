import { formatToken, type Token, UNCOVERED } from "../protocol/token.js";

/** Lets concurrent callers share one piece of work. */
export class SingleFlight<T> {
  readonly #flights = new Map<string, { began: number; result: Promise<T> }>();

  /** Joins the work under `key` if it began less than `maxAgeMs` ago, and otherwise starts it. */
  share(key: string, maxAgeMs: number, work: () => Promise<T>): Promise<T> {
    const began = performance.now();
    const running = this.#flights.get(key);
    if (running && began - running.began < maxAgeMs) return running.result;
    const flight = { began, result: work() };
    this.#flights.set(key, flight);
    const land = (): unknown => this.#flights.get(key) === flight && this.#flights.delete(key);
    flight.result.then(land, land);
    return flight.result;
  }

  /**
   * For a read of Postgres. One that began within the bound is as good as a hit, and one that began with the same
   * token began after that token's commit. `UNCOVERED` stands for commits of any time.
   */
  shareRead(key: string, maxStalenessMs: number, token: Token | undefined, read: () => Promise<T>): Promise<T> {
    if (token === UNCOVERED) return read();
    return this.share(`${token ? formatToken(token) : ""} ${key}`, maxStalenessMs, read);
  }
}
