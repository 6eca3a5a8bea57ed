import { existsSync } from "node:fs";
import { join } from "node:path";
import type { ClientConfig } from "pg";
import { parseConninfo } from "./conninfo.js";
import { Parameters } from "./parameters.js";
import { type Address, type Pair, parsePort, parsing } from "./split.js";
import type { Tls } from "./tls.js";

export interface PostgresUrl {
  /** `name` is the host's, for its certificate, where `host` is a `hostaddr`. */
  addresses: (Address & { name?: string })[];
  /** Whether to use TLS, at each attempt on one address. */
  tlsOrder: boolean[];
  tls: Tls;
  requiresChannelBinding: boolean;
  config: ClientConfig;
}

type Environment = Record<string, string | undefined>;

/** The driver itself reads the variables for the user, the password and the database. */
const VARIABLES = `host=PGHOST hostaddr=PGHOSTADDR port=PGPORT connect_timeout=PGCONNECT_TIMEOUT channel_binding=PGCHANNELBINDING
  sslmode=PGSSLMODE sslrootcert=PGSSLROOTCERT sslcert=PGSSLCERT sslkey=PGSSLKEY sslcrl=PGSSLCRL sslnegotiation=PGSSLNEGOTIATION`;

const TLS_ORDER = {
  disable: [false],
  allow: [false, true],
  prefer: [true, false],
  require: [true],
  "no-verify": [true],
  "verify-ca": [true],
  "verify-full": [true],
};

/** Accepted at the values that describe what happens anyway. */
const TOLERATED = {
  client_encoding: ["UTF8", "utf8", "UTF-8", "utf-8", "auto"],
  gssencmode: ["disable", "prefer"],
  load_balance_hosts: ["disable"],
  sslcompression: ["0"],
  sslsni: ["1"],
  target_session_attrs: ["any", "primary", "read-write"],
};

/** The daemon ignores these, but they are the driver's own. */
const TIMEOUTS = ["statement_timeout", "query_timeout", "lock_timeout", "idle_in_transaction_session_timeout"];

function takeAddresses(given: Parameters): PostgresUrl["addresses"] {
  const [hosts = [""], numeric, ports = []] = ["host", "hostaddr", "port"].map((name) => given.text(name)?.split(","));
  const count = (numeric ?? hosts).length;
  if (ports.length > 1 && ports.length !== count) throw new TypeError("give one port, or one for each host");
  return Array.from({ length: count }, (_, at) => ({
    host: numeric?.[at] || hosts[at] || (process.platform === "linux" ? "/var/run/postgresql" : "/tmp"),
    port: parsePort(ports[at] ?? ports[0], 5432),
    name: hosts[at] || undefined,
  }));
}

/** `pg` checks the certificate and its name in every mode that is asked for, unless it is told not to. */
function checksLikeDriver(written: Map<string, string>, environment: Environment): boolean {
  const mode = written.get("sslmode") ?? written.get("ssl") ?? environment.PGSSLMODE;
  if (written.has("sslmode") && written.get("uselibpqcompat") === "true") return false;
  return mode
    ? mode.toLowerCase() !== "no-verify"
    : ["sslrootcert", "sslcert", "sslkey"].some((name) => written.has(name));
}

function takeTls(given: Parameters, home: string | undefined, checks: boolean): Pick<PostgresUrl, "tls" | "tlsOrder"> {
  const file = (parameter: string, usual: string): string | undefined =>
    given.text(parameter) ?? (home ? [join(home, ".postgresql", usual)].find(existsSync) : undefined);
  const root = file("sslrootcert", "root.crt");
  const modes = Object.keys(TLS_ORDER) as (keyof typeof TLS_ORDER)[];
  const asked = given.choice("sslmode", modes) ?? (root === "system" ? "verify-full" : "prefer");
  const mode = checks && asked !== "disable" ? "verify-full" : asked;
  if (root === "system" && mode !== "verify-full")
    throw new TypeError("`sslrootcert=system` needs `sslmode=verify-full`");
  if (!root && mode === "verify-ca") throw new TypeError("`sslmode=verify-ca` needs `sslrootcert`");
  const identity = { cert: file("sslcert", "postgresql.crt"), key: file("sslkey", "postgresql.key") };
  const version = (name: string): Tls["minVersion"] => given.choice(name, ["TLSv1.2", "TLSv1.3"]);
  const tls: Tls = {
    // As in libpq, roots are checked whenever there are any.
    verify: mode === "verify-full" ? "full" : root ? "ca" : "none",
    ca: root === "system" ? undefined : root,
    crl: file("sslcrl", "root.crl"),
    ...(given.choice("sslcertmode", ["allow", "disable"]) === "disable" ? {} : identity),
    minVersion: version("ssl_min_protocol_version"),
    maxVersion: version("ssl_max_protocol_version"),
  };
  return { tls, tlsOrder: TLS_ORDER[mode] };
}

function parse(text: string, environment: Environment): PostgresUrl {
  const { parameters, written } = parseConninfo(text);
  const variables = VARIABLES.split(/\s+/).map((each) => each.split("=") as Pair);
  const given = new Parameters([
    ...variables.map(([name, variable]): Pair => [name, environment[variable] ?? ""]),
    ...parameters,
  ]);
  for (const [name, values] of Object.entries(TOLERATED)) given.choice(name, values);
  // Node has no way to set these.
  for (const name of ["keepalives_interval", "keepalives_count", "tcp_user_timeout"]) given.number(name);
  const channelBinding = given.choice("channel_binding", ["disable", "prefer", "require"]);
  const timeouts = written.filter(([name, value]) => TIMEOUTS.includes(name) && /^\d+$/.test(value));
  const config: ClientConfig = {
    user: given.text("user"),
    password: given.text("password"),
    database: given.text("dbname"),
    options: given.text("options"),
    application_name: given.text("application_name"),
    fallback_application_name: given.text("fallback_application_name"),
    connectionTimeoutMillis: 1000 * (given.number("connect_timeout") ?? 5),
    keepAlive: given.number("keepalives") !== 0,
    keepAliveInitialDelayMillis: 1000 * (given.number("keepalives_idle") ?? 0),
    enableChannelBinding: channelBinding !== "disable",
    sslnegotiation: given.choice("sslnegotiation", ["postgres", "direct"]),
    ...Object.fromEntries(timeouts.map(([name, value]) => [name, Number(value)])),
  };
  const security = takeTls(given, environment.HOME, checksLikeDriver(new Map(written), environment));
  const url = { addresses: takeAddresses(given), ...security, config };
  const isAlwaysTls = url.tlsOrder.every(Boolean) && url.addresses.every(({ host }) => !host.startsWith("/"));
  if (config.sslnegotiation === "direct" && !isAlwaysTls)
    throw new TypeError("`sslnegotiation=direct` needs `sslmode=require` or stricter");
  given.finish(written);
  return { ...url, requiresChannelBinding: channelBinding === "require" };
}

/** Takes what the daemon takes, with libpq's meanings but for TLS. Reads no file and opens no socket. */
export function parsePostgresUrl(text: string, environment: Environment): PostgresUrl {
  return parsing("Postgres", () => parse(text.trim(), environment));
}
