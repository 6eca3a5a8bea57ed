// Each ORM runs unchanged on the cache's pool and on a plain one, and must get the same from both.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { count, desc, eq, inArray, relations, sql, sum } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import { bigint, integer, jsonb, numeric, pgTable, text, timestamp } from "drizzle-orm/pg-core";
import { Kysely, Migrator, PostgresDialect } from "kysely";
import { jsonArrayFrom } from "kysely/helpers/postgres";
import { temporaryFolder } from "./support/process.mjs";
import { recordingPool, SHOP, SHOP_TABLES, startRig, traced, untilHit } from "./support/rig.mjs";

process.env.TZ = "Australia/Adelaide";

const rig = await startRig(
  `${SHOP} alter table orders add total numeric default 1.10, add big bigint default 9007199254740993,
    add placed timestamptz default '2026-03-01 01:02:03.456+09', add doc jsonb default '{"a": [1.5]}'`,
  { max_staleness: "2s", tables: SHOP_TABLES },
);

const customers = pgTable("customers", { id: integer().primaryKey(), email: text(), name: text() });
const orders = pgTable("orders", {
  id: integer().primaryKey(),
  customerId: integer("customer_id"),
  total: numeric(),
  big: bigint({ mode: "bigint" }),
  placed: timestamp({ withTimezone: true, mode: "string" }),
  doc: jsonb(),
});
const schema = {
  customers,
  orders,
  ofCustomers: relations(customers, ({ many }) => ({ orders: many(orders) })),
  ofOrders: relations(orders, ({ one }) => ({
    customer: one(customers, { fields: [orders.customerId], references: [customers.id] }),
  })),
};

const ORMS = {
  Drizzle: {
    open: (client) => drizzle({ client, schema }),
    reads: [
      (db) =>
        db
          .select()
          .from(orders)
          .where(inArray(orders.id, [1, 2]))
          .orderBy(orders.id),
      (db) =>
        db
          .select()
          .from(customers)
          .leftJoin(orders, eq(orders.customerId, customers.id))
          .orderBy(desc(customers.id), orders.id),
      (db) => db.select({ n: count(), total: sum(orders.total) }).from(orders),
      (db) =>
        db.query.customers.findMany({
          with: { orders: { limit: 2, orderBy: orders.id } },
          orderBy: customers.id,
          limit: 7,
        }),
      (db) => db.query.orders.findFirst({ with: { customer: true }, where: eq(orders.id, 3) }),
      (db) =>
        db
          .select()
          .from(orders)
          .where(eq(orders.id, sql.placeholder("id")))
          .prepare("one_order")
          .execute({ id: 4 }),
      async (db) => (await db.execute(sql`select * from orders where id = ${5}`)).rows,
    ],
    name: async (db) => (await db.select().from(customers).where(eq(customers.id, 1)))[0].name,
    rename: (db, name) => db.update(customers).set({ name }).where(eq(customers.id, 1)),
    transaction: (db, work) => db.transaction(work),
    async migrate(db) {
      const migrationsFolder = temporaryFolder();
      mkdirSync(join(migrationsFolder, "meta"));
      writeFileSync(
        join(migrationsFolder, "meta/_journal.json"),
        JSON.stringify({ entries: [{ tag: "one", when: 1 }] }),
      );
      writeFileSync(join(migrationsFolder, "one.sql"), 'alter table customers add "Drizzle" int default 7');
      await migrate(db, { migrationsFolder });
    },
  },
  Kysely: {
    open: (pool) => new Kysely({ dialect: new PostgresDialect({ pool }) }),
    reads: [
      (db) => db.selectFrom("orders").selectAll().where("id", "in", [1, 2]).orderBy("id").execute(),
      (db) =>
        db
          .selectFrom("orders")
          .innerJoin("customers", "customers.id", "customer_id")
          .selectAll()
          .orderBy("orders.id")
          .execute(),
      (db) =>
        db
          .selectFrom("orders")
          .select(({ fn }) => [fn.countAll().as("n"), fn.sum("total").as("total")])
          .execute(),
      (db) => {
        const ordersOf = (query) =>
          query.selectFrom("orders").selectAll().whereRef("customer_id", "=", "c.id").orderBy("id");
        return db
          .selectFrom("customers as c")
          .select((query) => ["name", jsonArrayFrom(ordersOf(query)).as("orders")])
          .orderBy("id")
          .execute();
      },
    ],
    name: async (db) => (await db.selectFrom("customers").select("name").where("id", "=", 1).executeTakeFirst()).name,
    rename: (db, name) => db.updateTable("customers").set({ name }).where("id", "=", 1).execute(),
    transaction: (db, work) => db.transaction().execute(work),
    async migrate(db) {
      const up = (on) =>
        on.schema
          .alterTable("customers")
          .addColumn("Kysely", "integer", (column) => column.defaultTo(7))
          .execute();
      const { error } = await new Migrator({
        db,
        provider: { getMigrations: async () => ({ one: { up } }) },
      }).migrateToLatest();
      assert.ifError(error);
    },
  },
};

for (const [title, orm] of Object.entries(ORMS)) {
  test(`${title}: selects, joins and relations are the same as uncached, and become hits`, async (t) => {
    const cache = rig.cache(t);
    const [cached, uncached] = [orm.open(cache.pool), orm.open(recordingPool(t, rig.postgres.url))];
    for (const read of orm.reads) {
      const expected = await read(uncached);
      assert.deepEqual(await read(cached), expected);
      assert.deepEqual(await untilHit(cache, () => read(cached)), expected);
    }
  });

  test(`${title}: transactions read Postgres, and their commit is seen at once`, async (t) => {
    const cache = rig.cache(t);
    const db = orm.open(cache.pool);
    const before = await untilHit(cache, () => orm.name(db));
    const rename = (name, end) =>
      orm.transaction(db, async (inside) => {
        await orm.rename(inside, name);
        assert.deepEqual(await traced(cache, () => orm.name(inside)), { value: name, outcome: "transaction" });
        assert.equal(await orm.name(db), before);
        return end();
      });
    await assert.rejects(
      rename("Draft", () => Promise.reject(new Error("undo"))),
      /undo/,
    );
    assert.equal(await untilHit(cache, () => orm.name(db)), before);
    rig.daemon.signal("SIGSTOP");
    t.after(() => rig.daemon.signal("SIGCONT"));
    await rename(title, () => {});
    assert.equal(await orm.name(db), title);
    rig.daemon.signal("SIGCONT");
    assert.equal(await untilHit(cache, () => orm.name(db)), title);
  });

  test(`${title}: a migration runs once, and reads then hit in the new shape`, async (t) => {
    const cache = rig.cache(t);
    const read = async () => (await cache.pool.query("select * from customers where id = 1")).rows[0][title];
    await untilHit(cache, read);
    await orm.migrate(orm.open(cache.pool));
    await orm.migrate(orm.open(cache.pool));
    assert.deepEqual([await read(), await untilHit(cache, read)], [7, 7]);
  });
}
