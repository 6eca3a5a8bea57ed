import type { Connections } from "../postgres/connections.js";
import type { Tokens } from "../postgres/tokens.js";
import type { Counters } from "../stats.js";
import type { Consistency } from "./consistency.js";
import type { Entries } from "./entries.js";
import type { Follower } from "./follower.js";
import type { Plans } from "./plans.js";
import type { Statements } from "./statements.js";
import type { Store } from "./store.js";

/** What all the reads of one cache share. */
export interface Context {
  readonly counters: Counters;
  readonly connections: Connections;
  readonly tokens: Tokens;
  readonly follower: Follower;
  readonly store: Store;
  readonly statements: Statements;
  readonly plans: Plans;
  readonly entries: Entries;
  readonly consistency: Consistency;
}
