import { REDIS } from "./dialects.js";
import { Parameters, translate } from "./parameters.js";
import { type Address, type Pair, parsePort, parsing, splitUrl, type Url } from "./split.js";
import type { Tls } from "./tls.js";

export interface RedisUrl {
  /** The sentinels, if there is a `service`. A host that starts with a slash is a socket. */
  seeds: Address[];
  user?: string;
  password?: string;
  database: number;
  tls?: Tls;
  service?: { name: string; user?: string; password?: string };
}

const SCHEME =
  /^(?:(?:redis|valkey)(?<secure>s)?(?<sentinel>\+sentinel)?|(?<socket>unix|(?:redis|valkey)\+(?:unix|socket)))$/;

function takeTls(given: Parameters, bySchemeToo: boolean): Tls | undefined {
  const asked = given.choice("tls", ["true", "false"]);
  if (bySchemeToo && asked === "false")
    throw new TypeError("rediss:// means TLS, but a parameter turns it off; keep one");
  const [ca, cert, key] = ["cacert", "cert", "key"].map((name) => given.text(name));
  const stated = given.choice("verify", ["full", "ca", "none"]);
  const checksName = given.text("ssl_check_hostname");
  if (!bySchemeToo && asked !== "true") {
    if (ca ?? cert ?? key ?? stated ?? checksName)
      throw new TypeError("a parameter about certificates needs TLS; use rediss://");
    return undefined;
  }
  const verify = stated === "none" || checksName !== "false" ? (stated ?? "full") : "ca";
  if (!cert !== !key) throw new TypeError("`cert` and `key` go together");
  if (verify === (ca ? "none" : "ca"))
    throw new TypeError("`verify` must be full, ca (with `cacert`) or none (without it)");
  return { verify, ca, cert, key };
}

function seedsOf({ hosts }: Url, usualPort: number): Address[] {
  if (hosts.some(({ host }) => !/^[^# /]+$/.test(host)))
    throw new TypeError("it needs a host, as in redis://host:6379");
  return hosts.map(({ host, port }) => ({ host, port: parsePort(port, usualPort) }));
}

function socketOf({ hosts, path }: Url): Address {
  if (hosts.length > 1 || hosts[0]?.host || !path)
    throw new TypeError("a socket needs its whole path, as in unix:///run/redis.sock");
  return { host: `/${path}`, port: 0 };
}

function parse(text: string): RedisUrl {
  const url = splitUrl(text.replace(/#insecure$/, ""));
  const scheme = SCHEME.exec(url?.scheme ?? "")?.groups;
  if (!url || !scheme)
    throw new TypeError("it must start with redis://, rediss://, redis+sentinel://, rediss+sentinel:// or unix://");
  const [name = "", ...rest] = url.path.split("/");
  const inPath = scheme.socket ? "" : scheme.sentinel ? rest.join("/") : url.path;
  const insecure: Pair[] = text.endsWith("#insecure") ? [["skip_verify", "true"]] : [];
  const parameters = translate(REDIS, [...url.parameters, ...insecure]);
  const given = new Parameters([["user", url.user], ["password", url.password], ["db", inPath], ...parameters]);
  if (scheme.sentinel && !name)
    throw new TypeError("it needs the name that Sentinel monitors, as in redis+sentinel://host/name");
  const parsed = {
    seeds: scheme.socket ? [socketOf(url)] : seedsOf(url, scheme.sentinel ? 26379 : 6379),
    user: given.text("user"),
    password: given.text("password"),
    database: given.number("db") ?? 0,
    tls: takeTls(given, scheme.secure !== undefined),
    service: scheme.sentinel
      ? { name, user: given.text("sentinel_user"), password: given.text("sentinel_password") }
      : undefined,
  };
  given.finish(url.parameters);
  return parsed;
}

/** Reads no file and opens no socket. */
export function parseRedisUrl(text: string): RedisUrl {
  return parsing("Redis", () => parse(text.trim()));
}
