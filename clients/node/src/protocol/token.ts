export interface Token {
  readonly marker: string;
  readonly position: bigint;
}

/** `1-0-0`, which no fresh key covers. */
export const UNCOVERED: Token = { marker: "0", position: 0n };

export function parseToken(text: string): Token | undefined {
  const [, marker, position] = /^1-([0-9a-f.]{1,64})-([0-9a-f]{1,16})$/i.exec(text) ?? [];
  if (marker === undefined || position === undefined) return undefined;
  return { marker, position: BigInt(`0x${position}`) };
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

/** The token of an exact read. After DDL, which sends no rows, a probe must also have begun above `alteredAt`. */
export interface OwnToken extends Token {
  readonly alteredAt: bigint;
}

/** Turns each answer of `position()` into a token that covers every commit that had finished by then. */
export class TokenSequence {
  #life = { marker: "", floor: 0n, alteredAt: -1n };
  #unchangedSince = { snapshot: "", insert: 0n };

  next(answer: string, own: { wrote: boolean; altered: boolean }): OwnToken {
    const [marker = "", safeHex, insertHex, snapshot = ""] = answer.split(" ");
    const [safe, insert] = [BigInt(`0x${safeHex}`), BigInt(`0x${insertHex}`)];
    const isNewLife = marker !== this.#life.marker;
    if (isNewLife) this.#life = { marker, floor: 0n, alteredAt: -1n };
    // Under one snapshot nothing commits, and a later position may lie in an open transaction, out of the stream's reach.
    if (isNewLife || snapshot !== this.#unchangedSince.snapshot) this.#unchangedSince = { snapshot, insert };
    const [life, highest] = [this.#life, this.#unchangedSince.insert];
    // The session that wrote may have turned `synchronous_commit` off.
    if (own.wrote) life.floor = highest;
    if (own.altered) life.alteredAt = insert;
    const lowest = safe > life.floor ? safe : life.floor;
    return { marker, position: lowest < highest ? lowest : highest, alteredAt: life.alteredAt };
  }
}
