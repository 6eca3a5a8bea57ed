// Throwaway servers, each on a port and in a folder of its own.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, chmodSync, existsSync, readdirSync, realpathSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { delimiter, dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { Redis } from "ioredis";
import pg from "pg";
import { freePort, handOver, serve, temporaryFolder, unprivileged } from "./process.mjs";

export const run = promisify(execFile);
export const ROOT = resolve(import.meta.dirname, "../../../..");
const DAEMON = resolve(ROOT, process.env.WALCACHE || "target/debug/walcache");

function find(programs, folders) {
  const paths = programs.flatMap((program) => folders.map((folder) => join(folder, program)));
  const found = paths.find(existsSync);
  if (!found) throw new Error(`cannot find ${programs[0]}: \`make test-node\` installs it`);
  return found;
}

const PATH = [...process.env.PATH.split(delimiter), "/usr/sbin"];

function postgresProgram(name) {
  const homes = ["/usr/lib/postgresql", "/opt/homebrew/opt", "/usr/local/opt"].filter(existsSync);
  const versions = homes.flatMap((home) =>
    readdirSync(home)
      .sort()
      .reverse()
      .map((version) => join(home, version, "bin")),
  );
  return join(
    dirname(realpathSync(find(["initdb"], process.env.PG_BIN ? [process.env.PG_BIN] : [...PATH, ...versions]))),
    name,
  );
}

/** A certificate for `localhost` that is its own authority. */
export async function certificate() {
  const folder = handOver(temporaryFolder());
  const [cert, key] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  const config = join(folder, "openssl.cnf");
  writeFileSync(
    config,
    "[req]\ndistinguished_name=name\nx509_extensions=names\n[name]\n[names]\nsubjectAltName=DNS:localhost\n",
  );
  const request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=localhost".split(
    " ",
  );
  await run("openssl", [...request, "-config", config, "-out", cert, "-keyout", key]);
  chmodSync(key, 0o600);
  return { cert: handOver(cert), key: handOver(key) };
}

async function queryOnce(url, text, values) {
  const client = new pg.Client(url);
  await client.connect();
  return client.query(text, values).finally(() => client.end());
}

/** With `standbyOf`, a streaming copy of that server. */
export async function startPostgres({ standbyOf, hba, ...settings } = {}) {
  const folder = handOver(temporaryFolder());
  const [data, port] = [join(folder, "data"), await freePort()];
  const options = { ...unprivileged, cwd: folder, env: { PATH: "/usr/bin:/bin", LC_ALL: "C" } };
  if (standbyOf)
    await run(postgresProgram("pg_basebackup"), ["-d", standbyOf.url, "-D", data, "-RN", "-c", "fast"], options);
  else
    await run(postgresProgram("initdb"), ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", data], options);
  const all = {
    listen_addresses: "127.0.0.1",
    unix_socket_directories: "",
    wal_level: "logical",
    max_slot_wal_keep_size: "20GB",
    fsync: "off",
    // Its commits would make exact reads wait for the daemon, in whichever test was running.
    autovacuum: "off",
    timezone: "UTC",
    port,
    ...settings,
  };
  appendFileSync(
    join(data, "postgresql.conf"),
    Object.entries(all)
      .map(([name, value]) => `${name} = '${value}'\n`)
      .join(""),
  );
  if (hba) writeFileSync(join(data, "pg_hba.conf"), hba);
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  const server = await serve(postgresProgram("postgres"), ["-D", data], {
    ...options,
    stopSignal: "SIGQUIT",
    isUp: () => queryOnce(url, "select"),
  });
  const pool = new pg.Pool({ connectionString: url, allowExitOnIdle: true }).on("error", () => {});
  return { ...server, url, port, pool, sql: async (text, values) => (await pool.query(text, values)).rows };
}

/** `config` is the lines of its file. `command` works over a plain connection of its own. */
export async function startRedis(config = [], { port, sentinel } = {}) {
  port ??= await freePort();
  const folder = temporaryFolder();
  writeFileSync(
    join(folder, "redis.conf"),
    ["bind 127.0.0.1", `port ${port}`, ...(sentinel ? [] : ['save ""']), ...config].join("\n"),
  );
  const command = async (...words) => {
    const client = new Redis({
      port,
      host: "127.0.0.1",
      protocol: 2,
      retryStrategy: null,
      enableReadyCheck: false,
      disableClientInfo: true,
    });
    return client
      .on("error", () => {})
      .call(...words)
      .finally(() => client.disconnect());
  };
  const program = process.env.REDIS_SERVER || find(["redis-server", "valkey-server"], PATH);
  const server = await serve(program, ["redis.conf", ...(sentinel ? ["--sentinel"] : [])], {
    cwd: folder,
    isUp: () => command("ping"),
  });
  return { ...server, port, url: `redis://127.0.0.1:${port}`, command };
}

export async function startPgBouncer(postgres) {
  const [folder, port] = [handOver(temporaryFolder()), await freePort()];
  const config = `[databases]
postgres = host=127.0.0.1 port=${postgres.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1`;
  writeFileSync(join(folder, "pgbouncer.ini"), config);
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  await serve(find(["pgbouncer"], PATH), ["pgbouncer.ini"], {
    ...unprivileged,
    cwd: folder,
    isUp: () => queryOnce(url, "select"),
  });
  return url;
}

/** Forwards to a local port. `onReply` gets each chunk of the server's, and a function that sends a chunk on. */
export async function startRelay(target, onReply) {
  const relay = createServer({ noDelay: true }, (client) => {
    const server = connect({ port: target, host: "127.0.0.1", noDelay: true });
    server.on("data", (data) => onReply(data, (chunk) => client.write(chunk, "latin1")));
    for (const socket of [client, server])
      socket
        .unref()
        .on("error", () => {})
        .on("close", () => [client, server].forEach((each) => each.destroy()));
    client.pipe(server);
  });
  await once(relay.listen(0, "127.0.0.1").unref(), "listening");
  return relay.address().port;
}

/** `settings` are those of walcache.toml. */
export async function startDaemon({ tables, ...settings }) {
  const listen = `127.0.0.1:${await freePort()}`;
  const lines = (entries) => Object.entries(entries).map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
  const sections = Object.entries(tables).flatMap(([name, options]) => [
    `[tables.${JSON.stringify(name)}]`,
    ...lines(options),
  ]);
  const config = join(temporaryFolder(), "walcache.toml");
  writeFileSync(config, [...lines({ listen, ...settings }), ...sections].join("\n"));
  const isUp = async () => (await fetch(`http://${listen}/readyz`)).ok;
  const server = await serve(DAEMON, ["run", "--config", config], { isUp });
  return { ...server, command: (...args) => run(DAEMON, [...args, "--config", config]) };
}
