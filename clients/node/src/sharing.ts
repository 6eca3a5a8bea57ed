// The ways in which concurrent callers come to share one round trip.

const [MAX_BATCH_ITEMS, MAX_BATCH_CHARACTERS] = [1000, 1 << 20];

/** Resolves once the promise jobs of this tick have all run, and before any I/O. */
export function endOfTick(): Promise<void> {
  return new Promise((resolve) => void Promise.resolve().then(() => process.nextTick(resolve)));
}

export type Flight<T> = { beganAt: number; result: Promise<T> };

export class SingleFlight<T> extends Map<string, Flight<T>> {
  /** Joins the work under `key` if it began less than `maxAgeMs` ago, and otherwise starts it. */
  share(key: string, maxAgeMs: number, work: () => Promise<T>): Promise<T> {
    const [running, beganAt] = [this.get(key), performance.now()];
    if (running && beganAt - running.beganAt < maxAgeMs) return running.result;
    return this.add(key, { beganAt, result: work() }).result;
  }

  /** Keeps it until it has ended. */
  add(key: string, flight: Flight<T>): Flight<T> {
    const forget = (): unknown => this.get(key) === flight && this.delete(key);
    flight.result.then(forget, forget);
    return (this.set(key, flight), flight);
  }
}

/** Gathers what the reads of one tick ask for into one request for each group, with no item twice. */
export class Batcher<Reply> {
  readonly #open = new Map<string, { items: Set<string>; characters: number; reply: Promise<Reply> }>();

  constructor(private readonly send: (group: string, items: string[]) => Promise<Reply>) {}

  add(group: string, items: readonly string[]): Promise<Reply> {
    let batch = this.#open.get(group);
    if (!batch || batch.items.size >= MAX_BATCH_ITEMS || batch.characters >= MAX_BATCH_CHARACTERS) {
      const all = new Set<string>();
      const reply = endOfTick().then(() => (this.#open.delete(group), this.send(group, [...all])));
      this.#open.set(group, (batch = { items: all, characters: 0, reply }));
    }
    for (const item of items) if (batch.items.size < batch.items.add(item).size) batch.characters += item.length;
    return batch.reply;
  }
}
