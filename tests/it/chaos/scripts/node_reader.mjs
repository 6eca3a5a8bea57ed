// Reads for the fault test, one JSON object a line: through `cache.pool` if told to, else through the reader's own calls.
import { createInterface } from "node:readline";
import pg from "pg";
import { Cache } from "walcache";

pg.types.setTypeParser(pg.types.builtins.INT8, Number);
const [postgres, redis, through] = process.argv.slice(2);
const cache = new Cache({ postgres, redis });

async function read({ kind, table, values, sql, window, token }) {
  if (through === "pool") return [(await cache.pool.query(sql, values)).rows];
  if (kind === "token") return [await cache.token()];
  const reader = cache.after(token);
  if (sql) return [await reader.query(sql, values)];
  const rows = reader.table(table);
  const [value] = values;
  if (kind === "id") return values.length === 1 ? [await rows.get(value)] : rows.getMany(values);
  if (kind === "email") return [await rows.getBy("email", value)];
  if (kind === "shelf") return [await rows.list({ where: { shelf: value }, orderBy: ["-stamp"], ...window })];
  return [await rows.list({ where: { team: value } })];
}

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  read(request.read)
    .then(
      (answers) => ({ answers }),
      (error) => ({ error: String(error) }),
    )
    .then((outcome) => console.log(JSON.stringify({ id: request.id, stats: cache.stats(), ...outcome })));
}
process.exit();
