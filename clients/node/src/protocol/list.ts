import { digest, sha256, short } from "./digest.js";
import { isArrayOf, isString, membersOf } from "./json.js";

export const MAX_MEMBERS = 1000;

/** A list as a want states it. */
export interface List {
  where: Record<string, string | null>;
  order_by: [column: string, direction: "asc" | "desc"][];
  limit: number | null;
  offset: number;
}

export type Member = [rowKey: string, digest: string];

export function listKey(prefix: string, table: string, { where, order_by, limit, offset }: List): string {
  const conditions = Object.entries(where).sort(([one], [other]) =>
    Buffer.compare(Buffer.from(one), Buffer.from(other)),
  );
  const texts = [
    String(conditions.length),
    ...conditions.flat(),
    String(order_by.length),
    ...order_by.flat(),
    limit === null ? null : String(limit),
    String(offset),
  ];
  return `${prefix}:~list:${table}:${short(digest(texts))}`;
}

/** The key of the list's group stamp, if one of `groupings` applies. */
export function groupKey(
  prefix: string,
  table: string,
  groupings: readonly string[][],
  { where }: List,
): string | undefined {
  const [grouping] = groupings
    .filter((columns) => columns.every((column) => Object.hasOwn(where, column)))
    .sort((one, other) => other.length - one.length);
  const texts = grouping?.flatMap((column) => [column, where[column] ?? null]);
  return texts && `${prefix}:~group:${table}:${short(digest(texts))}`;
}

export function memberDigest(row: string): string {
  return short(sha256(row));
}

function isMember(value: unknown): value is Member {
  return isArrayOf(value, isString) && value.length === 2;
}

export function parseListEntry(text: string | null | undefined): { stamps: string; members: Member[] } | undefined {
  const { stamps, members } = membersOf(text);
  return isString(stamps) && isArrayOf(members, isMember) && members.length <= MAX_MEMBERS
    ? { stamps, members }
    : undefined;
}
