const MEMORY = 32;

/** Whether at least half of a statement's new entries are read again. A read set is wasted on one that is read once. */
export class Reuse {
  #balance = MEMORY;

  get isLikely(): boolean {
    return this.#balance > 0;
  }

  noteNewEntry(): void {
    this.#balance = Math.max(this.#balance - 1, -MEMORY);
  }

  noteSecondRead(): void {
    this.#balance = Math.min(this.#balance + 2, MEMORY);
  }
}
