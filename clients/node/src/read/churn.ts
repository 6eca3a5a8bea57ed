import { statementMemo } from "../postgres/statement.js";

const LIMIT = 8;
const PAUSE_MS = 5000;

/** Stops storing entries, for a while, of a statement or a shape of list whose entries keep dying unread. */
export class Churn {
  readonly #shapes = statementMemo<{ outdated: number; pausedUntil: number }>();

  hit(shape: string): void {
    this.#shapes.delete(shape);
  }

  outdated(shape: string, now: number): void {
    if (this.isPaused(shape, now)) return;
    const outdated = (this.#shapes.get(shape)?.outdated ?? 0) + 1;
    if (outdated < LIMIT) this.#shapes.set(shape, { outdated, pausedUntil: -Infinity });
    else this.#shapes.set(shape, { outdated: 0, pausedUntil: now + PAUSE_MS });
  }

  isPaused(shape: string, now: number): boolean {
    return now < (this.#shapes.get(shape)?.pausedUntil ?? -Infinity);
  }
}
