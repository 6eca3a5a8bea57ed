// `URL` rejects a list of hosts, and its errors quote their input. No error here quotes a value, which could be a password.

export interface Address {
  host: string;
  port: number;
}

export type Pair = [name: string, value: string];

/** Every part is percent-decoded, and empty when it is absent. */
export interface Url {
  scheme: string;
  user: string;
  password: string;
  hosts: { host: string; port: string }[];
  /** Without its first slash. */
  path: string;
  parameters: Pair[];
}

const STRAY_AT = "it has a stray `@`; percent-encode any `@`, `/` or `?` in a name or password (%40, %2F, %3F)";

function decode(text = ""): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new TypeError("a `%` must start two hexadecimal digits of UTF-8; write the sign itself as %25");
  }
}

function hostAndPort(text: string): Url["hosts"][number] {
  const [, bracketed, plain, port] = /^(?:\[(.*)\]|([^:]*))(?::(.*))?$/s.exec(text) ?? [];
  return { host: decode(bracketed ?? plain), port: decode(port) };
}

function parameter(text: string): Pair {
  const [, name, value] = /^([^=]*)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new TypeError("each parameter after `?` is written name=value");
  if (name.includes("@") || (value?.includes("@") && !/(?:user|password|name|options|cert|key|file)$/.test(name))) {
    throw new TypeError(STRAY_AT);
  }
  return [decode(name), decode(value)];
}

export function splitUrl(text: string): Url | undefined {
  const parts = /^([a-z][\w+.-]*):\/\/(?:([^:@/]*)(?::([^@/]*))?@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/is.exec(text);
  if (!parts) return undefined;
  const [, scheme = "", user, password, hosts = "", path, query = ""] = parts;
  if (`${hosts}${path}`.includes("@") || /\?.*=/s.test(`${user}${password}`)) throw new TypeError(STRAY_AT);
  return {
    scheme: scheme.toLowerCase(),
    user: decode(user),
    password: decode(password),
    hosts: hosts.split(",").map(hostAndPort),
    path: decode(path),
    parameters: query.split("&").filter(Boolean).map(parameter),
  };
}

export function parsePort(text: string | undefined, usual: number): number {
  if (!text) return usual;
  if (!/^\d+$/.test(text) || Number(text) < 1 || Number(text) > 65535)
    throw new TypeError("a port must be a number from 1 to 65535");
  return Number(text);
}

/** Runs `parse`, and says in its errors which URL is meant. */
export function parsing<T>(server: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    (error as Error).message = `the ${server} URL cannot be used: ${(error as Error).message}`;
    throw error;
  }
}
