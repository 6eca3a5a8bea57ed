import { POSTGRES } from "./dialects.js";
import { translate } from "./parameters.js";
import { type Pair, splitUrl, type Url } from "./split.js";

const SCHEME =
  /^(?:postgres|postgresql|postgis|pgsql|pdo-pgsql|psql|pg|ecto|asyncpg|psycopg|timescale|timescalegis)(?:\+\w+)?$/;
const USAGE = "write postgres://user:password@host/database, or pairs such as host=db password='two words'";

function fromKeywords(text: string): Pair[] {
  const pairs = [...text.matchAll(/(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|(?!')((?:[^\s\\]|\\.)*))\s*/gsy)];
  if (pairs.map(([whole]) => whole).join("") !== text) throw new TypeError(USAGE);
  return pairs.map(([, name = "", quoted, bare = ""]) => [name, (quoted ?? bare).replace(/\\(.)/gs, "$1")]);
}

function fromUrl({ scheme, user, password, hosts, path, parameters }: Url): Pair[] {
  if (!SCHEME.test(scheme)) throw new TypeError(USAGE);
  const written = new Map(parameters);
  // To Prisma, which alone has `sslaccept`, `sslcert` is the authority's certificate.
  const certIsRoot = written.has("sslaccept") && !written.has("sslkey") && !written.has("sslrootcert");
  const own = translate(
    POSTGRES,
    parameters.map(([name, value]) => [certIsRoot && name === "sslcert" ? "sslrootcert" : name, value]),
  );
  if (written.get("sslaccept")?.toLowerCase() === "strict" && !own.has("sslrootcert")) own.set("sslrootcert", "system");
  if (own.get("sslmode") === "no-verify") own.set("sslmode", "require");
  const all = (part: "host" | "port"): string => hosts.map((each) => each[part]).join(",");
  const parts = Object.entries({ user, password, host: all("host"), port: all("port"), dbname: path });
  return [...parts.filter(([, value]) => value), ...own];
}

/** A URL or a `key=value` string as libpq's parameters, and its parameters as they were written. */
export function parseConninfo(text: string): { parameters: Pair[]; written: Pair[] } {
  const url = splitUrl(text.replace(/^jdbc:/, ""));
  const written = url?.parameters ?? fromKeywords(text);
  return { parameters: url ? fromUrl(url) : written, written };
}
