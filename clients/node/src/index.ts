export { Cache, type CacheOptions } from "./cache.js";
export type { KeyPart } from "./protocol/spelling.js";
export type { Reader } from "./reader.js";
export type { FallbackReason, Stats } from "./stats.js";
export type { Key, ListOptions, Table } from "./table.js";
