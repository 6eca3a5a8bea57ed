export { Cache, type CacheOptions } from "./cache.js";
export type { KeyPart } from "./protocol/key-part.js";
export type { Reader } from "./reader.js";
export type { FallbackReason, Miss, Stats } from "./stats.js";
export type { Key, ListOptions, Table } from "./table.js";
