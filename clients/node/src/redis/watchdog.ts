const CHECK_EVERY_MS = 50;

/** Times many waits out with one timer, since a timer for each would be a good part of a hit's cost. */
export class Watchdog {
  readonly #waits = new Map<() => void, number>();
  #timer?: NodeJS.Timeout;

  /** Calls `giveUp` after about that long, unless it is cancelled. A stall of the event loop counts as one check. */
  watch(giveUp: () => void, milliseconds: number): void {
    this.#waits.set(giveUp, milliseconds / CHECK_EVERY_MS);
    this.#timer ??= setTimeout(() => this.#check(), CHECK_EVERY_MS);
  }

  /** False if it is too late. */
  cancel(giveUp: () => void): boolean {
    return this.#waits.delete(giveUp);
  }

  #check(): void {
    if (this.#waits.size > 0) this.#timer?.refresh();
    else this.#timer = undefined;
    for (const [giveUp, checksLeft] of this.#waits) {
      if (checksLeft > 0) this.#waits.set(giveUp, checksLeft - 1);
      else if (this.#waits.delete(giveUp)) giveUp();
    }
  }
}
