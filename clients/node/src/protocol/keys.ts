import { crc32 } from "node:zlib";
import { digest, sha256 } from "./digest.js";

export interface Pattern {
  hashed: boolean;
  segments: { before: string; part: number | null; after: string }[];
}

export interface TableName {
  schema: string;
  name: string;
}

const BUCKETS = 64;

function percentEncoded(character: string): string {
  return `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
}

/** The table as keys and the manifest name it. */
export function encodeTableName({ schema, name }: TableName): string {
  const encode = (text: string): string => text.replace(/[%:{}.~]/g, percentEncoded);
  return schema === "public" ? encode(name) : `${encode(schema)}.${encode(name)}`;
}

export function rowKey({ hashed, segments }: Pattern, parts: readonly string[]): string {
  let key = "";
  let separator = "";
  for (const { before, part, after } of segments) {
    const text = part === null ? undefined : parts[part];
    const middle = text === undefined ? "" : hashed ? sha256(text) : text.replace(/[%:{}]/g, percentEncoded);
    key += separator + before + middle + after;
    separator = ":";
  }
  return key;
}

export function bucketTag(untaggedKey: string): string {
  return `{${(crc32(untaggedKey) % BUCKETS).toString(8).padStart(2, "0")}}`;
}

/** What follows `PREFIX:~hint:`. */
export function hintId(table: { name: string; version: string }, lookup: string, values: readonly string[]): string {
  return `${table.name}:${table.version}:${digest([lookup, ...values])}`;
}
