import type { Token } from "./token.js";

/** The value of a fresh key. */
export interface Fresh {
  readonly version: string;
  readonly marker: string;
  readonly position: bigint;
  /** This and `stamps` are absent under an older daemon. */
  readonly revision?: string;
  readonly stamps?: string;
}

/** What the manifest of the reader's own database says of a table. */
export interface Expected {
  readonly version: string;
  readonly marker: string | null;
  readonly revision: string;
  readonly hasOwnBound: boolean;
}

export function parseFresh(text: string): Fresh | undefined {
  const [format, version, marker, hex, revision, epoch, stamp] = text.split(" ");
  if (format !== "1" || !version || !marker || !hex || !/^[0-9a-f]{1,16}$/i.test(hex)) return undefined;
  const position = BigInt(`0x${hex}`);
  if (!revision || !epoch || !stamp) return { version, marker, position };
  return { version, marker, position, revision, stamps: [version, marker, revision, epoch, stamp].join(" ") };
}

/** Why the fresh key does not vouch for rows, if it does not. */
export function refusal(
  fresh: Fresh | undefined,
  expected: Expected,
  token?: Token,
): "not_fresh" | "token" | undefined {
  if (fresh?.version !== expected.version || fresh.marker !== expected.marker) return "not_fresh";
  if (expected.hasOwnBound && fresh.stamps === undefined) return "not_fresh";
  if (token && (token.marker !== fresh.marker || token.position > fresh.position)) return "token";
  return undefined;
}

/** The current stamps, if a fresh key that vouches for rows vouches for entries too. */
export function stampsOf(fresh: Fresh, expected: Expected): string | undefined {
  return fresh.revision === expected.revision ? fresh.stamps : undefined;
}

/** Whether the daemon knows another manifest than the reader does. */
export function disagrees(fresh: Fresh, expected: Expected): boolean {
  const revision = fresh.revision ?? expected.revision;
  return fresh.version !== expected.version || fresh.marker !== expected.marker || revision !== expected.revision;
}

/** `stamps` with a group stamp in the place of the table stamp. */
export function withGroupStamp(stamps: string, groupStamp: string): string {
  return stamps.slice(0, stamps.lastIndexOf(" ") + 1) + groupStamp;
}
