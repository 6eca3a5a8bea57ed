// Usage: drivers.mjs PORT pg|postgres. See tests/it/proxy/clients.rs.
import { createRequire } from "node:module";

const [port, driver] = process.argv.slice(2);
const library = createRequire(`${process.cwd()}/`)(driver);
const url = `postgres://app@127.0.0.1:${port}/postgres`;
const print = (rows) => console.log(JSON.stringify([...rows]));

async function withPg() {
  const client = new library.Client(url);
  await client.connect();
  const text = "select a.id, a.name, b.at from items a join items b on b.id = a.g where a.id = $1";
  for (const name of "abcde") {
    await client.query("update items set name = $1 where id = 1", [name]);
    for (let i = 0; i < 10; i++) {
      print((await client.query(text, [1])).rows);
      await client.query("BEGIN");
      print((await client.query({ name: "read", text, values: [1] })).rows);
      await client.query("COMMIT");
    }
  }
  await client.end();
}

async function withPostgres() {
  const sql = library(url, { max: 1 });
  const read = (sql) => sql`select a.id, a.name, b.at from items a join items b on b.id = a.g where a.id = ${1}`;
  for (const name of "abcde") {
    await sql`update items set name = ${name} where id = 1`;
    for (let i = 0; i < 10; i++) {
      print(await read(sql));
      print(await sql.begin(read));
    }
  }
  await sql.end();
}

await { pg: withPg, postgres: withPostgres }[driver]();
