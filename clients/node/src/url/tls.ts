import { readFileSync } from "node:fs";
import { checkServerIdentity, type ConnectionOptions, type SecureVersion } from "node:tls";

/** The files are paths. */
export interface Tls {
  verify: "full" | "ca" | "none";
  ca?: string;
  cert?: string;
  key?: string;
  crl?: string;
  minVersion?: SecureVersion;
  maxVersion?: SecureVersion;
}

/** Reads the files. A server may also have a certificate for `alias`. */
export function tlsOptions({ verify, ca, cert, key, crl, ...versions }: Tls, alias?: string): ConnectionOptions {
  const read = (path?: string): Buffer | undefined => (path === undefined ? undefined : readFileSync(path));
  return {
    ...versions,
    ca: read(ca),
    cert: read(cert),
    key: read(key),
    crl: read(crl),
    rejectUnauthorized: verify !== "none",
    checkServerIdentity: (host, certificate) =>
      verify === "full"
        ? checkServerIdentity(host, certificate) && checkServerIdentity(alias ?? host, certificate)
        : undefined,
  };
}
