import { once } from "node:events";
import { isIP } from "node:net";
import type { ConnectionOptions } from "node:tls";
import { Cluster, Redis, type RedisOptions } from "ioredis";
import { debug } from "../stats.js";
import type { RedisUrl } from "../url/redis.js";
import { tlsOptions } from "../url/tls.js";
import type { Address } from "../url/split.js";
import { type Connect, inTime } from "./breaker.js";
import type { RedisClient } from "./client.js";

const CONNECT_TIMEOUT_MS = 2000;

/** The breaker reconnects by itself, and a read must fail rather than wait. Nothing here needs more than a confined user has. */
const ONE_ATTEMPT = {
  lazyConnect: true,
  protocol: 2,
  enableOfflineQueue: false,
  enableReadyCheck: false,
  disableClientInfo: true,
  maintNotifications: "disabled",
  connectTimeout: CONNECT_TIMEOUT_MS,
  disconnectTimeout: 0,
} as const;

/** ioredis hears only a socket's first error. A TLS socket can have another, which would end the process. */
function hearEveryError(client: Redis): void {
  const listen = (): unknown => client.stream?.on("error", () => undefined);
  client.on("connecting", () => setImmediate(listen)).on("connect", listen);
}

/** Runs `use` on the connected client, and closes the client if either fails, takes too long or is aborted. */
async function open<T>(client: Redis | Cluster, signal: AbortSignal, use: () => T | Promise<T>): Promise<T> {
  const giveUp = (): void => client.disconnect();
  signal.addEventListener("abort", giveUp);
  let cause: Error | undefined;
  client.on("error", (error: Error) => debug("Redis: %s", (cause = error).message));
  if (client.isCluster) client.on("+node", hearEveryError);
  else hearEveryError(client as Redis);
  try {
    signal.throwIfAborted();
    const connected = client.status === "wait" ? client.connect() : once(client, "ready", { signal });
    return await inTime(connected.then(use), 3 * CONNECT_TIMEOUT_MS);
  } catch (error) {
    client.disconnect();
    throw cause ?? error;
  } finally {
    signal.removeEventListener("abort", giveUp);
  }
}

function optionsFor({ user, password, tls }: RedisUrl, host: string): RedisOptions & { tls?: ConnectionOptions } {
  const servername = isIP(host) ? undefined : host;
  return { ...ONE_ATTEMPT, username: user, password, tls: tls && { ...tlsOptions(tls, host), servername } };
}

async function connectToSeed(url: RedisUrl, seed: Address, signal: AbortSignal): Promise<RedisClient> {
  const options = optionsFor(url, (url.seeds.includes(seed) ? seed : (url.seeds[0] ?? seed)).host);
  const { service } = url;
  const location: RedisOptions = service
    ? {
        sentinels: [seed],
        name: service.name,
        sentinelUsername: service.user,
        sentinelPassword: service.password,
        sentinelTLS: options.tls,
        enableTLSForSentinelMode: options.tls !== undefined,
        sentinelCommandTimeout: CONNECT_TIMEOUT_MS,
        sentinelRetryStrategy: () => null,
        updateSentinels: false,
      }
    : seed.host.startsWith("/")
      ? { path: seed.host }
      : seed;
  const node = new Redis({ ...options, ...location, db: url.database, retryStrategy: null, replyMapping: "legacy" });
  const isCluster = await open(node, signal, async () => {
    const hello = await node.hello();
    const field = (name: string): unknown => hello[hello.indexOf(name) + 1];
    if (field("mode") !== "cluster" && field("role") !== "master") throw new Error("the server is not a primary");
    return field("mode") === "cluster";
  });
  if (!isCluster) return node;
  node.disconnect();
  const cluster = new Cluster([seed], {
    lazyConnect: true,
    enableReadyCheck: false,
    clusterRetryStrategy: () => null,
    maxRedirections: 2,
    retryDelayOnFailover: 0,
    retryDelayOnClusterDown: 0,
    retryDelayOnTryAgain: 0,
    redisOptions: {
      ...options,
      enableOfflineQueue: undefined,
      replyMapping: "legacy",
    } as Cluster["options"]["redisOptions"],
  });
  return open(cluster, signal, () => cluster);
}

/** Makes connections to the primary or the Cluster that `url` leads to at the time. */
export function connector(url: RedisUrl): Connect {
  // The only seed of a Cluster may be the node that dies.
  let members: Address[] = [];
  return async (signal) => {
    let failure: unknown;
    for (const seed of [...url.seeds, ...members]) {
      try {
        const client = await connectToSeed(url, seed, signal);
        if (client instanceof Cluster)
          members = client.nodes().map(({ options: { host = "", port = 0 } }) => ({ host, port }));
        return client;
      } catch (error) {
        failure ??= error;
      }
    }
    throw failure;
  };
}

/** Makes connections like a client of the user's, which end when it does. */
export function duplicator(original: RedisClient): Connect {
  let copy: RedisClient | undefined;
  const client = (original as Redis).on("end", () => copy?.disconnect());
  return async (signal) => {
    if (client.status === "end") throw new Error("its client has been closed");
    const duplicate = (copy = client.duplicate());
    return open(duplicate, signal, () => duplicate);
  };
}
