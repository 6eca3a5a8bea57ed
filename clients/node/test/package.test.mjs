// The tarball, installed outside the checkout, runs the manual's examples and the example service.

import assert from "node:assert/strict";
import { cpSync, existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { freePort, serve, temporaryFolder, until } from "./support/process.mjs";
import { startRig } from "./support/rig.mjs";
import { ROOT, run } from "./support/servers.mjs";

const PACKAGE = join(ROOT, "clients/node");
const read = (path) => readFileSync(join(ROOT, path), "utf8");
const app = temporaryFolder();
const JS = /```js\n(.*?)```/gs;

async function install() {
  // Without the build script, which would take `dist` away from the other tests.
  const packed = await run("npm", ["pack", "--silent", "--ignore-scripts", "--pack-destination", app], {
    cwd: PACKAGE,
  });
  writeFileSync(join(app, "package.json"), "{}");
  await run("npm", ["install", "--prefer-offline", "--no-audit", `./${packed.stdout.trim()}`], { cwd: app });
}

/** The optional `@types/pg`, and what the examples need, which would take long to resolve again. */
function addOptionalParts() {
  for (const name of ["@types", "drizzle-orm"])
    symlinkSync(join(PACKAGE, "node_modules", name), join(app, "node_modules", name));
}

const tables = { customers: { lookups: ["email"] }, orders: { lists: ["customer_id"] }, order_lines: {} };
const [rig] = await Promise.all([startRig(read("sql/shop.sql"), { tables }), install()]);
const env = { ...process.env, DATABASE_URL: rig.postgres.url, REDIS_URL: rig.redis.url };

async function node(file, source) {
  writeFileSync(join(app, file), source);
  return (await run(process.execPath, [file], { cwd: app, env, timeout: 60_000 })).stdout.trim();
}

test("import and require give the same class, and nothing else", async () => {
  const source = `import("walcache").then(({ Cache }) => console.log(Cache === require("walcache").Cache, Object.keys(require("walcache"))))`;
  assert.equal(await node("both.cjs", source), "true [ 'Cache' ]");
});

test("with nothing optional installed, the manual's examples run, and its Redis user is enough for them", async () => {
  assert.ok(!existsSync(join(app, "node_modules/@types/pg")));
  const manual = read("docs/node.md");
  await rig.redis.command(.../^ACL SETUSER app .*/m.exec(read("docs/connections.md"))[0].split(" "));
  env.REDIS_URL = rig.redis.url.replace("//", "//app:PASSWORD@");
  // The ORMs' lines, each under a heading of the third level, have tests of their own.
  const sections = manual.split(/^(?=#+ )/m).filter((section) => !section.startsWith("### "));
  const examples = [...sections.join("").matchAll(JS)].map(([, code]) => code).join("");
  const check = `
    const hits = async (read) => { for (const before = cache.stats().hits; cache.stats().hits === before; ) await read() };
    await hits(() => customers.get(40));
    await hits(() => cache.pool.query("select count(*) from orders"));
    console.log((await customers.get(40)).tier);
    await cache.close();`;
  assert.equal(await node("manual.mjs", examples + check), "gold");
});

test("with pg's types, the declarations type a strict program, and refuse wrong ones", async () => {
  addOptionalParts();
  cpSync(join(PACKAGE, "test/typings.mts"), join(app, "typings.mts"));
  const options = "--noEmit --strict --skipLibCheck --module node16 --target es2022 --lib es2022".split(" ");
  const { stdout } = await run(join(PACKAGE, "node_modules/.bin/tsc"), [...options, "typings.mts"], { cwd: app }).catch(
    (failed) => failed,
  );
  assert.equal(stdout, "");
});

test("the example in the package's README runs", async () => {
  const [[, example]] = read("clients/node/README.md").matchAll(JS);
  const check = `
    const { rows } = await db.execute("select email from customers where id = 42");
    console.log(customer.email, rows[0].email);
    await cache.close();`;
  assert.equal(await node("readme.mjs", example + check), "customer42@example.com customer42@example.com");
});

test("the example service gets hits, and shows another process's write at once", async (t) => {
  cpSync(join(ROOT, "examples/drizzle-service"), app, {
    recursive: true,
    filter: (path) => !/package|node_modules/.test(path.slice(ROOT.length)),
  });
  const start = async () => {
    const port = await freePort();
    const call = (path, options) => fetch(`http://127.0.0.1:${port}${path}`, options);
    await serve(process.execPath, ["server.mjs"], {
      cwd: app,
      env: { ...env, PORT: port },
      isUp: () => call("/stats"),
    });
    return call;
  };
  const [writer, reader] = await Promise.all([start(), start()]);
  const show = async () => (await reader("/customers/44")).json();
  await until(async () => (await show()) && (await (await reader("/stats")).json()).hits > 0);
  await rig.freeze(t);
  await writer("/customers/44", { method: "PATCH", body: '{"name": "Renamed"}' });
  const { name, orders } = await show();
  assert.deepEqual([name, orders.map(({ id }) => id)], ["Renamed", [11]]);
  assert.equal((await reader("/customers/0")).status, 404);
});
