import { Client, type ClientConfig, Pool, type PoolClient, type PoolConfig } from "pg";
import type { PostgresUrl } from "../url/postgres.js";
import { tlsOptions } from "../url/tls.js";
import { answerConnect, type Callback } from "./callbacks.js";
import { sqlState } from "./raw.js";

/** How long a caller may wait for its turn at the pool. */
const QUEUE_TIMEOUT_MS = 30_000;

/** Whether the same server may take a connection with TLS the other way. A failed handshake or password is no such case. */
function refusesSecurity(error: unknown): boolean {
  return sqlState(error) === "28000" || (error as Error).message === "The server does not support SSL connections";
}

async function refuseStandby(client: Pick<Client, "query">): Promise<void> {
  const { rowCount } = await client.query("SELECT WHERE pg_is_in_recovery()");
  if (rowCount) throw new Error("the Postgres URL leads to a standby: list the primary's host too");
}

/** The driver uses channel binding where it is offered, but cannot insist on it. */
function requireChannelBinding({ connection }: Client): void {
  const refuse = (): void => {
    connection.removeAllListeners("readyForQuery");
    connection.stream.destroy(new Error("`channel_binding=require`, but the server does not offer it"));
  };
  let isBound = false;
  connection.on("authenticationCleartextPassword", refuse).on("authenticationMD5Password", refuse);
  connection.on(
    "authenticationSASL",
    ({ mechanisms }: { mechanisms: string[] }) => mechanisms.includes("SCRAM-SHA-256-PLUS") || refuse(),
  );
  connection.on("authenticationSASLFinal", () => (isBound = true)).on("authenticationOk", () => isBound || refuse());
}

/** A pool that does what the driver leaves to libpq: it tries each host, with and without TLS as `sslmode` allows. */
export function openPool(url: PostgresUrl, options?: PoolConfig): Pool {
  const { addresses, tls, tlsOrder, requiresChannelBinding, config } = url;
  const routes = addresses.flatMap((address) => tlsOrder.map((useTls) => ({ address, useTls })));
  let current = 0;
  let route: ClientConfig | undefined;

  function configOf(index: number): ClientConfig {
    const { address, useTls } = routes[index] as (typeof routes)[number];
    const { name, ...location } = address;
    return { ...location, ssl: useTls && !address.host.startsWith("/") && tlsOptions(tls, name) };
  }

  class RoutedClient extends Client {
    constructor() {
      super({ ...config, ...route });
      if (requiresChannelBinding) requireChannelBinding(this);
    }
  }

  class RoutedPool extends Pool {
    override connect(callback?: Callback): Promise<PoolClient> {
      return answerConnect(this.tryRoutes(), callback) as Promise<PoolClient>;
    }

    async tryRoutes(): Promise<PoolClient> {
      for (let left = routes.length; ;) {
        const tried = current;
        // Certificates are read again after any failure, so that renewing them needs no restart.
        route ??= configOf(tried);
        try {
          return await super.connect();
        } catch (error) {
          if (this.ending || (error as Error).message === "timeout exceeded when trying to connect") throw error;
          const step = refusesSecurity(error) ? 1 : tlsOrder.length - (tried % tlsOrder.length);
          if (current === tried) route = configOf((current = (tried + step) % routes.length));
          if ((left -= step) <= 0) throw error;
        }
      }
    }
  }

  return new RoutedPool({
    Client: RoutedClient,
    connectionTimeoutMillis: QUEUE_TIMEOUT_MS,
    // eslint-disable-next-line @typescript-eslint/no-misused-promises -- the pool awaits it, although its type says otherwise
    onConnect: addresses.length > 1 ? refuseStandby : undefined,
    ...options,
  });
}
