import { spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { chownSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const cleanups = [];
process.on("exit", () => cleanups.reverse().forEach((cleanup) => cleanup()));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** Who runs Postgres and PgBouncer, which refuse to run as root. */
export const unprivileged = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};

/** No variable may point a test at a real server. */
for (const name of Object.keys(process.env)) {
  if (/^(PG(?!_BIN)|WALCACHE_|DATABASE_URL|REDIS_URL)/.test(name)) delete process.env[name];
}

export function handOver(path) {
  if (unprivileged.uid) chownSync(path, unprivileged.uid, unprivileged.gid);
  return path;
}

export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), "walcache-node-"));
  cleanups.push(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/**
 * From below the range of outgoing connections, one of which could otherwise take it.
 * The process holds the UDP port of that number, so that no other test picks it while its server is not up.
 */
export async function freePort() {
  for (;;) {
    const port = 10_000 + Math.floor(Math.random() * 10_000);
    const isBound = (socket) => once(socket, "listening").catch(() => false);
    if (!(await isBound(createSocket("udp4").unref().bind(port, "127.0.0.1")))) continue;
    const server = createServer().listen(port, "127.0.0.1");
    if (await isBound(server)) return new Promise((resolve) => server.close(() => resolve(port)));
  }
}

/** Gives the first truthy result of `check`. */
export async function until(check, what = String(check), seconds = 20) {
  for (const deadline = Date.now() + seconds * 1000; Date.now() < deadline; await sleep(10)) {
    const result = await check();
    if (result) return result;
  }
  throw new Error(`timed out waiting for: ${typeof what === "function" ? what() : what}`);
}

/** The outcome of `work`, with a deadline. */
export async function settled(work, what) {
  let isOver = false;
  const end = () => (isOver = true);
  work.then(end, end);
  await until(() => isOver, what);
  return work;
}

/** Starts a server, which ends with this process, and waits until `isUp` succeeds. */
export async function serve(program, args, { isUp, stopSignal = "SIGKILL", ...options }) {
  const logFile = join(temporaryFolder(), "log");
  const log = openSync(logFile, "a");
  const child = spawn(program, args.map(String), { stdio: ["ignore", log, log], ...options });
  await once(child, "spawn");
  child.unref();
  cleanups.push(() => child.kill(stopSignal));
  const hasEnded = () => child.exitCode !== null || child.signalCode !== null;
  const report = () => `${program} to start\n${readFileSync(logFile, "utf8").slice(-2000)}`;
  await until(async () => hasEnded() || (await isUp().catch(() => false)), report, 60);
  if (hasEnded()) throw new Error(`failed waiting for ${report()}`);
  const isStopped = () => process.platform !== "linux" || readFileSync(`/proc/${child.pid}/stat`).includes(") T ");
  return {
    // Its other threads run on until the first has had its turn to take the signal.
    freeze: () => (child.kill("SIGSTOP"), until(isStopped)),
    thaw: () => child.kill("SIGCONT"),
    stop: () => (child.kill(stopSignal), until(hasEnded)),
  };
}
