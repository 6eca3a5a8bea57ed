import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import pg from "pg";
import { parseConninfo } from "../dist/url/conninfo.js";
import { parsePostgresUrl } from "../dist/url/postgres.js";
import { parseRedisUrl } from "../dist/url/redis.js";

const vectors = JSON.parse(readFileSync(new URL("../../../docs/url-vectors.json", import.meta.url)));
const parsers = { postgres: (url) => parsePostgresUrl(url, {}), redis: parseRedisUrl };

test("Postgres URLs mean what they mean to the daemon", () => {
  for (const { url, means } of vectors.postgres.accepted) {
    assert.deepEqual(Object.fromEntries(parseConninfo(url).parameters), means, url);
    assert.equal(parsers.postgres(url).addresses[0].host, means.host);
  }
});

test("Redis URLs mean what they mean to the daemon", () => {
  const address = ({ host, port }) =>
    host.startsWith("/") ? host : `${host.includes(":") ? `[${host}]` : host}:${port}`;
  for (const { url, means } of vectors.redis.accepted) {
    const { seeds, user, password, database, tls = {}, service = {} } = parseRedisUrl(url);
    const got = {
      addresses: seeds.map(address),
      user,
      password,
      db: database,
      verify: tls.verify,
      cacert: tls.ca,
      cert: tls.cert,
      key: tls.key,
    };
    Object.assign(got, { service: service.name, sentinel_user: service.user, sentinel_password: service.password });
    assert.deepEqual(Object.fromEntries(Object.entries(got).filter(([, value]) => value)), means, url);
  }
});

for (const [server, parse] of Object.entries(parsers)) {
  test(`${server}: another client's tuning is ignored, and any other unknown parameter is refused`, () => {
    for (const name of vectors[server].ignored)
      assert.deepEqual(parse(`${server}://host?${name}=x`), parse(`${server}://host`));
    const strays = ["u:hun@hunter2@host", "u:hunter2/x@host", "host?password=a&hunter2=b"].map((rest) => ({
      url: `${server}://${rest}`,
      names: "",
    }));
    for (const { url, names } of [...vectors[server].refused, ...strays]) {
      assert.throws(
        () => parse(url),
        ({ message }) => message.includes(names) && !message.includes("hunter2"),
        url,
      );
    }
  });
}

test("lists of hosts, sockets, keywords and variables are read as libpq reads them", () => {
  const places = (url, variables = {}) =>
    parsePostgresUrl(url, variables).addresses.map(({ host, port }) => `${host} ${port}`);
  assert.deepEqual(places("postgres://a,b:5433,[2001:db8::3]/shop"), ["a 5432", "b 5433", "2001:db8::3 5432"]);
  assert.deepEqual(places("postgres://%2Frun%2Fpg/shop"), ["/run/pg 5432"]);
  assert.deepEqual(places("dbname=shop port = 7", { PGHOST: "db", PGPORT: "8" }), ["db 7"]);
  assert.equal(parsers.postgres(String.raw`host=db password='it\'s two'`).config.password, "it's two");
  assert.deepEqual(parsePostgresUrl("host=db", { PGSSLMODE: "require" }).tlsOrder, [true]);
  assert.equal(parsers.postgres("postgres://db?statement_timeout=500").config.statement_timeout, 500);
});

test("a URL that makes pg check the certificate and its name does so here too, and no other", () => {
  const modes = ["disable", "allow", "prefer", "require", "no-verify", "verify-ca", "verify-full"];
  const queries = ["", "ssl=true", "ssl=1", "ssl=0", "ssl=no-verify", "ssl=true&uselibpqcompat=true"];
  queries.push(...modes.map((mode) => `sslmode=${mode}`), "sslmode=require&uselibpqcompat=true");
  queries.push("ssl=no-verify&sslmode=require", `sslrootcert=${import.meta.filename}`);
  for (const url of queries.map((query) => `postgres://db/shop?${query}`)) {
    const [{ ssl }, { tls, tlsOrder }] = [new pg.Client(url), parsers.postgres(url)];
    assert.equal(tls.verify === "full" && tlsOrder.every(Boolean), !!ssl && ssl.rejectUnauthorized !== false, url);
  }
});
