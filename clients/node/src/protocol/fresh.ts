import type { Token } from "./token.js";

/** The value of a position key: every commit up to `position` is in its bucket. */
export interface Position extends Token {
  readonly catalog: string;
  /** The marker and the catalog epoch. What Postgres says of a session or of privileges holds under one. */
  readonly scope: string;
}

/** The value of a fresh key, with the later of its own position and that of the position key which was read with it. */
export interface Fresh extends Position {
  readonly version: string;
  readonly revision: string;
  readonly probed: bigint;
  /** All that must be as it was for something cached to count, whether or not the table's rows have changed. */
  readonly identity: string;
  readonly epoch: string;
  readonly stamp: string;
}

const POSITION = /^1 (\S+) ([0-9a-f]{1,16}) (\S+)/i;
const FRESH = /^1 (\S+) (\S+) ([0-9a-f]{1,16}) (\S+) (\S+) ([0-9a-f]{1,16}) (\S+)/i;

export function parsePosition(text: string | null | undefined): Position | undefined {
  const [, marker = "", hex, catalog = ""] = POSITION.exec(text ?? "") ?? [];
  return hex ? { marker, position: BigInt(`0x${hex}`), catalog, scope: `${marker} ${catalog}` } : undefined;
}

export function parseFresh(text: string | null | undefined, applied?: Position): Fresh | undefined {
  const [, version = "", marker = "", hex, revision = "", epoch = "", stamp = "", catalog = ""] =
    FRESH.exec(text ?? "") ?? [];
  if (!hex) return undefined;
  const [probed, scope] = [BigInt(`0x${hex}`), `${marker} ${catalog}`];
  const position = applied?.marker === marker && applied.position > probed ? applied.position : probed;
  const identity = `${version} ${revision} ${epoch} ${scope}`;
  return { marker, position, catalog, scope, version, revision, probed, identity, epoch, stamp };
}

export function covers({ marker, position }: Position, token: Token | undefined): boolean {
  return !token || (token.marker === marker && token.position <= position);
}

/** `table` is as the manifest of the reader's own database has it. */
export function isValidForRows(fresh: Fresh, table: { version: string; marker: string | null }): boolean {
  return fresh.version === table.version && fresh.marker === table.marker;
}
