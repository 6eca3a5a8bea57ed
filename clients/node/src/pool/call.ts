import type { QueryResult } from "pg";
import type { Callback } from "../postgres/callbacks.js";
import type { Source } from "../postgres/connection.js";
import type { Query } from "../postgres/raw.js";

export type Send = (source: Source, query: Query) => Promise<QueryResult>;

/** A cursor, a stream or another object that speaks to the connection itself. */
export function isSubmittable(config: unknown): boolean {
  return typeof (config as { submit?: unknown } | null | undefined)?.submit === "function";
}

function copyOf(config: Query): Query & { callback?: unknown } {
  // Tagged templates give objects whose `text` and `values` are getters of their class.
  const isPlain = Object.getPrototypeOf(config) === Object.prototype;
  return isPlain ? { ...config } : { ...config, text: config.text, values: config.values, name: config.name };
}

/** The arguments of `query`, in any of their forms. Gives nothing for what the driver should refuse itself. */
export function parseCall(call: unknown[]): { query: Query; callback?: Callback } | undefined {
  const [config, values, last] = call;
  if (config === null || (typeof config !== "string" && typeof config !== "object")) return undefined;
  const query: ReturnType<typeof copyOf> =
    typeof config === "string" ? { text: config, values: undefined } : copyOf(config as Query);
  if (values && typeof values !== "function") query.values = values as unknown[];
  const callback = last ?? (typeof values === "function" ? values : query.callback);
  if (query.callback) query.callback = undefined;
  return callback && typeof callback !== "function" ? undefined : { query, callback: callback as Callback | undefined };
}
