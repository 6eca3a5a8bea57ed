import { relations } from "drizzle-orm";
import { bigint, pgTable, text, timestamp } from "drizzle-orm/pg-core";

export const customers = pgTable("customers", {
  id: bigint({ mode: "number" }).primaryKey(),
  email: text().notNull(),
  name: text().notNull(),
});

export const orders = pgTable("orders", {
  id: bigint({ mode: "number" }).primaryKey(),
  customerId: bigint("customer_id", { mode: "number" }).notNull(),
  status: text().notNull(),
  placedAt: timestamp("placed_at", { withTimezone: true }).notNull(),
});

export const customerRelations = relations(customers, ({ many }) => ({
  orders: many(orders),
}));

export const orderRelations = relations(orders, ({ one }) => ({
  customer: one(customers, {
    fields: [orders.customerId],
    references: [customers.id],
  }),
}));
