/** `target` with some members replaced. It stays an instance of its class, by which ORMs tell a pool from a client. */
export function standIn<T extends object>(target: T, replaced: Record<string, unknown>): T {
  return new Proxy(target, {
    get: (_, name, receiver): unknown =>
      typeof name === "string" && Object.hasOwn(replaced, name) ? replaced[name] : Reflect.get(target, name, receiver),
    // Code that wraps `query` or `release` wraps ours, and leaves the pool's own users alone.
    set: (_, name, value) => Reflect.set(Object.hasOwn(replaced, name) ? replaced : target, name, value),
  });
}
