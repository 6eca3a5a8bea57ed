// Each ORM is set up by the manual's own lines, and must get the same from the cache as from a plain pool.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { count, desc, eq, inArray, relations, sql, sum } from "drizzle-orm";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import { bigint, integer, jsonb, numeric, pgTable, text, timestamp } from "drizzle-orm/pg-core";
import { Migrator } from "kysely";
import { jsonArrayFrom } from "kysely/helpers/postgres";
import { installOrms, load, setUpAsInManual } from "./orms/set-up.mjs";
import { temporaryFolder } from "./support/process.mjs";
import { recordingPool, SHOP, SHOP_TABLES, startRig, traced, untilHit } from "./support/rig.mjs";

process.env.TZ = "Australia/Adelaide";

const [rig] = await Promise.all([
  startRig(
    `${SHOP} alter table orders add total numeric default 1.10, add big bigint default 9007199254740993,
    add placed timestamptz default '2026-03-01 01:02:03.456+09', add doc jsonb default '{"a": [1.5]}'`,
    { tables: SHOP_TABLES },
  ),
  installOrms(),
]);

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

const { EntitySchema } = load("typeorm");
const { DataTypes, Sequelize } = load("sequelize");
const key = { type: "int", primary: true };
const entities = [
  new EntitySchema({
    name: "customers",
    columns: { id: key, name: { type: "text" } },
    relations: { orders: { type: "one-to-many", target: "orders", inverseSide: "customer" } },
  }),
  new EntitySchema({
    name: "orders",
    columns: { id: key, total: { type: "numeric" }, placed: { type: "timestamptz" }, doc: { type: "jsonb" } },
    relations: { customer: { type: "many-to-one", target: "customers", joinColumn: { name: "customer_id" } } },
  }),
];

function withModels(db) {
  const columns = { total: DataTypes.DECIMAL, big: DataTypes.BIGINT, placed: DataTypes.DATE, doc: DataTypes.JSONB };
  const define = (name, attributes) => db.define(name, attributes, { timestamps: false });
  define("customers", { name: DataTypes.TEXT }).hasMany(define("orders", columns), { foreignKey: "customer_id" });
  db.options.logging = false;
  return { db, ...db.models };
}

const ORMS = {
  Drizzle: {
    given: { schema },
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
  Prisma: {
    reads: [
      (db) => db.orders.findUnique({ where: { id: 3 }, include: { customer: true } }),
      (db) =>
        db.customers.findMany({ take: 7, orderBy: { id: "asc" }, include: { orders: { orderBy: { id: "asc" } } } }),
      (db) =>
        db.orders.groupBy({
          by: ["customer_id"],
          _sum: { total: true },
          _count: true,
          orderBy: { customer_id: "asc" },
        }),
      (db) => db.$queryRaw`select * from orders where id = ${5}`,
    ],
    name: async (db) => (await db.customers.findFirst({ where: { id: 1 } })).name,
    rename: (db, name) => db.customers.update({ where: { id: 1 }, data: { name } }),
    transaction: (db, work) => db.$transaction(work, { maxWait: 60_000, timeout: 60_000 }),
  },
  Knex: {
    reads: [
      (db) => db("orders").whereIn("id", [1, 2]).orderBy("id"),
      (db) => db("orders").join("customers", "customers.id", "customer_id").orderBy("orders.id").limit(9),
      (db) => db("orders").count().sum("total"),
    ],
    name: async (db) => (await db("customers").where({ id: 1 }).first()).name,
    rename: (db, name) => db("customers").where({ id: 1 }).update({ name }),
    transaction: (db, work) => db.transaction(work),
  },
  TypeORM: {
    given: { entities },
    prepare: (source) => source.manager,
    reads: [
      (db) => db.findOne("orders", { where: { id: 3 }, relations: { customer: true } }),
      (db) => db.findAndCount("customers", { take: 7, order: { id: "ASC" }, relations: { orders: true } }),
      (db) => db.sum("orders", "total"),
    ],
    name: async (db) => (await db.findOneBy("customers", { id: 1 })).name,
    rename: (db, name) => db.update("customers", 1, { name }),
    transaction: (db, work) => db.transaction(work),
  },
  Sequelize: {
    plain: (t) => {
      const db = new Sequelize(rig.postgres.url, { logging: false });
      t.after(() => db.close());
      return db;
    },
    prepare: withModels,
    reads: [
      async ({ orders }) => (await orders.findByPk(3)).toJSON(),
      ({ customers, orders }) =>
        customers.findAll({ include: orders, order: ["id", [orders, "id"]], limit: 7, raw: true }),
      ({ orders }) => orders.count({ where: { customer_id: 2 } }),
      ({ db }) =>
        db.query("select placed::date, placed::text as at, int4range(id, 9) from orders where id = 1", {
          type: "SELECT",
        }),
    ],
    name: async ({ customers, transaction }) => (await customers.findByPk(1, { transaction })).name,
    rename: ({ customers, transaction }, name) => customers.update({ name }, { where: { id: 1 }, transaction }),
    transaction: (models, work) => models.db.transaction((transaction) => work({ ...models, transaction })),
  },
};

for (const [title, { given, prepare = (db) => db, plain, ...orm }] of Object.entries(ORMS)) {
  const setUp = (t, cache) => setUpAsInManual(t, title, rig, { ...given, cache });
  async function open(t) {
    const { cache, db } = await setUp(t, rig.cache(t));
    return { cache, db: prepare(db) };
  }

  test(`${title}: selects, joins and relations are the same as uncached, and become hits`, async (t) => {
    const { cache, db: cached } = await open(t);
    const uncached = prepare(plain?.(t) ?? (await setUp(t, { pool: recordingPool(t, rig.postgres.url) })).db);
    for (const read of orm.reads) {
      const expected = await read(uncached);
      assert.deepEqual(await read(cached), expected);
      assert.deepEqual(await untilHit(cache, () => read(cached)), expected);
    }
  });

  test(`${title}: a transaction hits until it writes, and its commit is seen at once`, async (t) => {
    const { cache, db } = await open(t);
    const before = await untilHit(cache, () => orm.name(db));
    const rename = (name, end) =>
      orm.transaction(db, async (inside) => {
        assert.equal(await untilHit(cache, () => orm.name(inside)), before);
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
    await rename(title, () => rig.freeze(t));
    assert.equal(await orm.name(db), title);
    rig.daemon.thaw();
    assert.equal(await untilHit(cache, () => orm.name(db)), title);
  });

  if (!orm.migrate) continue;
  test(`${title}: a migration runs once, and reads then hit in the new shape`, async (t) => {
    const { cache, db } = await open(t);
    const read = async () => (await cache.pool.query("select * from customers where id = 1")).rows[0][title];
    await untilHit(cache, read);
    await orm.migrate(db);
    await orm.migrate(db);
    assert.deepEqual([await read(), await untilHit(cache, read)], [7, 7]);
  });
}
