import type { Pool, PoolClient } from "pg";
import type { Connection, Connections } from "../postgres/connections.js";
import { answer, type Callback, isSubmittable, parseCall } from "./call.js";
import { CachedClient } from "./client.js";
import type { Router } from "./router.js";
import { standIn } from "./stand-in.js";

/** The pool, with its statements sent through `router`. */
export function cachedPool(connections: Connections, router: Router, end: () => Promise<void>): Pool {
  // One for each connection, since Kysely tells a new connection by its client.
  const clients = new WeakMap<Connection, CachedClient>();

  async function connect(): Promise<PoolClient> {
    const connection = await connections.acquire();
    const client = clients.get(connection) ?? new CachedClient(connection, connections, router);
    clients.set(connection, client);
    return client.handOut();
  }

  /** The driver's own `query`, which gets its client from our `connect`. */
  function driver(call: unknown[]): unknown {
    return (connections.pool.query as (...call: unknown[]) => unknown).apply(pool, call);
  }

  const pool: Pool = standIn(connections.pool, {
    query(...call: unknown[]): unknown {
      const parsed = isSubmittable(call[0]) ? undefined : parseCall(call);
      return parsed ? answer(router.onPool(parsed.query), parsed.callback) : driver(call);
    },
    connect: (callback?: Callback) =>
      answer(connect(), callback, (client) => [client, (error?: Error) => client.release(error)]),
    end: (callback?: Callback) => answer(end(), callback),
  });
  return pool;
}
