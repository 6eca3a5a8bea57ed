// A small Drizzle service on the sample shop of sql/shop.sql.
//
// `make demo KEEP=1` leaves servers and a daemon running, and prints their URLs. Then, in this folder:
//
//     (cd ../../clients/node && npm ci && npm run build) && npm install
//     DATABASE_URL=... REDIS_URL=... npm start
//
//     curl localhost:3000/customers/40
//     curl -X PATCH --json '{"name": "Renamed"}' localhost:3000/customers/40
//     curl localhost:3000/stats

import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { desc, eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { Cache } from "walcache";
import * as schema from "./schema.mjs";

const { customers, orders } = schema;

const cache = new Cache({
  postgres: process.env.DATABASE_URL,
  redis: process.env.REDIS_URL,
});
const db = drizzle({ client: cache.pool, schema });

async function show(id) {
  const customer = await db.query.customers.findFirst({
    where: eq(customers.id, id),
    with: { orders: { orderBy: desc(orders.placedAt), limit: 20 } },
  });
  return customer ? { body: customer } : { status: 404 };
}

async function rename(id, request) {
  const name = (await json(request).catch(() => null))?.name;
  if (typeof name !== "string") return { status: 400, body: { error: 'send {"name": "..."}' } };
  const [customer] = await db.update(customers).set({ name }).where(eq(customers.id, id)).returning();
  return customer ? { body: customer } : { status: 404 };
}

async function route(request) {
  if (request.url === "/stats") return { body: cache.stats() };
  const id = /^\/customers\/(\d{1,15})$/.exec(request.url)?.[1];
  const handler = { GET: show, PATCH: rename }[request.method];
  return id && handler ? handler(Number(id), request) : { status: 404 };
}

const server = createServer(async (request, response) => {
  const failed = (error) => {
    // Drizzle's own message quotes the parameters.
    console.error((error.cause ?? error).message);
    return { status: 500 };
  };
  const { status = 200, body = {} } = await route(request).catch(failed);
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
});

server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1");
process.once("SIGTERM", () => server.close(() => cache.close()));
