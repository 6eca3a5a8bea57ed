import { escapeIdentifier, type Pool } from "pg";
import { Connections } from "../postgres/connections.js";
import { Tokens } from "../postgres/tokens.js";
import type { Link } from "../redis/link.js";
import { Counters } from "../stats.js";
import { Consistency } from "./consistency.js";
import { Entries } from "./entries.js";
import { Follower } from "./follower.js";
import { Plans } from "./plans.js";
import { Statements } from "./statements.js";
import { Store } from "./store.js";

export type Pools = { pool: Pool; tokenPool: Pool; plainConnect: unknown };

/** What all the reads of one cache share. */
export type Context = Readonly<ReturnType<typeof makeContext>>;

export function makeContext(pools: Pools, link: Link, name: string, localBytes: number, allowStaleMs: number) {
  const schema = escapeIdentifier(name);
  const [store, tokens] = [new Store(link, localBytes), new Tokens(pools.tokenPool, schema)];
  const connections = new Connections(pools.pool, pools.plainConnect, schema, (altered) => tokens.committed(altered));
  const follower = new Follower(connections, tokens, store);
  const [statements, plans, entries] = [new Statements(), new Plans(store), new Entries(store, schema)];
  const [consistency, counters] = [new Consistency(store, tokens, allowStaleMs), new Counters()];
  return { connections, tokens, store, follower, statements, plans, entries, consistency, counters };
}
