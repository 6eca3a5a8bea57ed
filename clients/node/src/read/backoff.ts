import { statementMemo } from "../postgres/statement.js";

const LIMIT = 8;
const PAUSE_MS = 5000;

/** Stops storing entries, for a while, of a statement or a shape of list whose entries keep dying unread. */
export class Backoff {
  readonly #shapes = statementMemo<{ changes: number; stamps: string; pausedUntil: number }>();

  hit(shape: string): void {
    this.#shapes.delete(shape);
  }

  /** One change outdates many entries, so those found under the same current `stamps` count once. */
  outdated(shape: string, stamps: string, now: number): void {
    const last = this.#shapes.get(shape);
    if (last?.stamps === stamps || this.isPaused(shape, now)) return;
    const changes = ((last?.changes ?? 0) + 1) % LIMIT;
    this.#shapes.set(shape, { changes, stamps, pausedUntil: changes === 0 ? now + PAUSE_MS : -Infinity });
  }

  isPaused(shape: string, now: number): boolean {
    return now < (this.#shapes.get(shape)?.pausedUntil ?? -Infinity);
  }
}
