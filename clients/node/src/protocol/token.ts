export interface Token {
  readonly marker: string;
  readonly position: bigint;
}

/** `1-0-0`, which no fresh key covers. Compare by identity. */
export const UNCOVERED: Token = { marker: "0", position: 0n };

export function parseToken(text: string): Token | undefined {
  const [, marker, position] = /^1-([0-9a-f.]{1,64})-([0-9a-f]{1,16})$/i.exec(text) ?? [];
  if (marker === undefined || position === undefined) return undefined;
  return marker === UNCOVERED.marker ? UNCOVERED : { marker, position: BigInt(`0x${position}`) };
}

export function formatToken({ marker, position }: Token): string {
  return `1-${marker}-${position.toString(16)}`;
}

/** A token that asks for all that either does. */
export function combine(one: Token | undefined, other: Token | undefined): Token | undefined {
  if (!one || !other) return one ?? other;
  if (one.marker !== other.marker) return UNCOVERED;
  return one.position < other.position ? other : one;
}
