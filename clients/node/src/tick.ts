const resolved = Promise.resolve();

/** Runs `callback` once the promise jobs of this tick have all run, and before any I/O. */
export function atEndOfTick(callback: () => void): void {
  void resolved.then(() => process.nextTick(callback));
}
