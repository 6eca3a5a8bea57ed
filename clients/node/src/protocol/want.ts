export const MAX_WANT_BYTES = 64 * 1024;

/** `items` in as many wants as it takes. One that fits in none is left out. */
export function splitWants<T>(items: readonly T[], toWant: (items: readonly T[]) => object): string[] {
  if (items.length === 0) return [];
  const want = JSON.stringify(toWant(items));
  if (Buffer.byteLength(want) <= MAX_WANT_BYTES) return [want];
  const half = items.length >> 1;
  return half === 0 ? [] : [items.slice(0, half), items.slice(half)].flatMap((part) => splitWants(part, toWant));
}
