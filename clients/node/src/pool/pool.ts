import type { Pool, PoolClient } from "pg";
import { answer, answerConnect, type Callback } from "../postgres/callbacks.js";
import type { Connection } from "../postgres/connection.js";
import type { Connections } from "../postgres/connections.js";
import { isSubmittable, parseCall, type Send } from "./call.js";
import { CachedClient } from "./client.js";
import { standIn } from "./stand-in.js";

/** The pool, with its statements sent through `send`. */
export function cachedPool(connections: Connections, send: Send, end: () => Promise<void>): Pool {
  // One for each connection, since Kysely tells a new connection by its client.
  const clients = new WeakMap<Connection, CachedClient>();

  async function connect(): Promise<PoolClient> {
    const connection = await connections.acquire();
    const client = clients.get(connection) ?? new CachedClient(connection, connections, send);
    clients.set(connection, client);
    return client.handOut();
  }

  const ownConnect = (callback?: Callback): unknown => answerConnect(connect(), callback);
  const pool: Pool = standIn(connections.pool, {
    query(...call: unknown[]): unknown {
      const parsed = isSubmittable(call[0]) || pool.connect !== ownConnect ? undefined : parseCall(call);
      if (parsed) return answer(send(connections, parsed.query), parsed.callback);
      // The driver's own `query` gets its client from our `connect`, through whatever has wrapped it.
      return (connections.pool.query as (...call: unknown[]) => unknown).apply(pool, call);
    },
    connect: ownConnect,
    end: (callback?: Callback) => answer(end(), callback),
  });
  return pool;
}
