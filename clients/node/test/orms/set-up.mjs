import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { openCache } from "../support/rig.mjs";
import { ROOT, run } from "../support/servers.mjs";

const cwd = import.meta.dirname;
const modules = join(cwd, "node_modules");

export const load = createRequire(import.meta.url);

/** Does nothing if these versions and this schema are installed already. */
export async function installOrms() {
  const wanted = ["package-lock.json", "schema.prisma"].map((name) => readFileSync(join(cwd, name), "utf8")).join("");
  const installed = join(modules, ".installed");
  if (existsSync(installed) && readFileSync(installed, "utf8") === wanted) return;
  // npm hands its own settings on to what it runs, and one part of Prisma's command line wants a newer Node.
  await run("npm", ["ci", "--prefer-offline", "--no-audit", "--ignore-scripts", "--engine-strict=false"], { cwd });
  // As in an application, there must be one `pg`, since Prisma tells a pool by its class.
  rmSync(join(modules, "pg"), { recursive: true });
  await run(join(modules, ".bin/prisma"), ["generate"], { cwd, env: { ...process.env, CHECKPOINT_DISABLE: "1" } });
  writeFileSync(installed, wanted);
}

/** Runs the example under the ORM's heading, with `given` in scope, and gives its `db` and its `cache`. */
export async function setUpAsInManual(t, orm, rig, given) {
  const manual = readFileSync(join(ROOT, "docs/node.md"), "utf8");
  const [, example] = new RegExp(`^### ${orm}\n.*?\`\`\`js\n(.*?)\`\`\``, "ms").exec(manual);
  const imports = /^import .*\n/gm;
  const scope = {
    ...given,
    process: { env: { DATABASE_URL: rig.postgres.url, REDIS_URL: rig.redis.url } },
    Cache: function (options) {
      const cache = openCache(t, options);
      t.after(() => cache.pool.end());
      return cache;
    },
  };
  const body = `{ ${example.replace(imports, "")} return { db, cache }; }`;
  const file = join(modules, `.${orm}.mjs`);
  writeFileSync(
    file,
    `${example.match(imports).join("")} export default async ({ ${Object.keys(scope)} }) => { ${body} };`,
  );
  return (await import(file)).default(scope);
}
