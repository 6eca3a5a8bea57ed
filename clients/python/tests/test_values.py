"""The driver is the oracle: a hit has the values that psycopg itself gives."""

import json
import random
import struct
import uuid
from contextlib import ExitStack
from datetime import datetime, timedelta

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg.types.enum import EnumInfo, register_enum
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader
from psycopg_pool import ConnectionPool
from sandbox import until
from support import Site, exact, routes, until_hit

rng = random.Random(13)
ROWS = 12


def text():
    return "".join(
        rng.choices(["a", "Z", " ", '"', "\\", "'", "{", "}", ",", "\n", "\x01", "ž", "🙂", "NULL"], k=rng.randrange(6))
    )


def integer(bits):
    return lambda: rng.choice([-(2**bits), 2**bits - 1, 0, rng.randrange(-(2**bits), 2**bits)])


def floating(code):
    def value():
        return repr(struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0])

    return lambda: rng.choice(["NaN", "Infinity", "-Infinity", "-0", "0.1", value(), value(), value()])


def numeric():
    return rng.choice(["NaN", "Infinity", "1.10", f"{rng.randrange(-(10**30), 10**30)}e-{rng.randrange(40)}"])


def moment(since=1800):
    return datetime(since, 1, 1) + timedelta(
        microseconds=rng.randrange(10**15 * 4) // (unit := rng.choice([1, 10**6])) * unit
    )


def document(depth=0):
    leaves = [json.dumps(text()), "1.10", "1e2", str(10**25), "true", "null"]
    if depth < 2:
        leaves += [f"[{document(depth + 1)},  {document(depth + 1)}]", f'{{"k": {document(depth + 1)}, "a":1}}']
    return rng.choice(leaves)


def span(low, high):
    return lambda: rng.choice(["empty", "(,)", f'["{low()}",)', f'("{low()}","{high()}"]'])


def point():
    return f"({rng.random()},{rng.randrange(9)})"


def one_of(*values):
    return lambda: rng.choice(values)


RANGES = {
    "int4": span(lambda: rng.randrange(9), lambda: 99),
    "int8": span(lambda: rng.randrange(9), lambda: 2**62),
    "num": span(lambda: "1.10", lambda: 10**20),
    "date": span(lambda: moment().date(), lambda: moment(2100).date()),
    "ts": span(moment, lambda: moment(2100)),
    "tstz": span(moment, lambda: moment(2100)),
}
TYPES = {
    "bool": one_of("t", "f"),
    "int2": integer(15),
    "int4": integer(31),
    "int8": integer(63),
    "float4": floating("f"),
    "float8": floating("d"),
    "numeric": numeric,
    "money": one_of("1234567.89", "-0.01"),
    **dict.fromkeys(["text", "varchar", "char(30)", "name"], text),
    '"char"': one_of("a", '"'),
    "bytea": lambda: "\\x" + rng.randbytes(rng.randrange(5)).hex(),
    "uuid": lambda: uuid.UUID(bytes=rng.randbytes(16)),
    "date": lambda: moment().date(),
    "time": lambda: moment().time(),
    "timetz": lambda: f"{moment().time()}{rng.choice(['+00', '-03:30', '+09'])}",
    "timestamp": moment,
    "timestamptz": lambda: f"{moment(rng.choice([1800, 1990]))}+05:45",
    "interval": lambda: f"{rng.randrange(-30, 30)} mons {rng.randrange(-9, 9)} days {rng.uniform(-1e6, 1e6):.6f} s",
    "json": document,
    "jsonb": document,
    "jsonpath": one_of('$.a[*] ? (@ == "x")'),
    "xml": one_of('<a b="c">ž</a>'),
    "inet": one_of("10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4"),
    "cidr": one_of("10.0.0.0/8", "2001:db8::/32"),
    "macaddr": one_of("08:00:2B:01:02:03"),
    "macaddr8": one_of("08:00:2b:01:02:03:04:05"),
    "bit(3)": one_of("101", "000"),
    "varbit": one_of("", "10"),
    "point": point,
    "line": one_of("{1,2.5,3}"),
    **dict.fromkeys(["lseg", "box", "path", "polygon"], lambda: f"({point()},{point()})"),
    "circle": lambda: f"<{point()},2>",
    "tsvector": one_of("a:1 'b c':2A"),
    "tsquery": one_of("a & !b"),
    **dict.fromkeys(["oid", "xid", "cid", "xid8"], lambda: rng.randrange(2**32)),
    "tid": one_of("(1,2)"),
    "pg_lsn": one_of("16/B374D848"),
    **dict.fromkeys(["pg_snapshot", "txid_snapshot"], one_of("10:20:10,14")),
    "refcursor": text,
    **{f"{name}range": value for name, value in RANGES.items()},
    **{f"{name}multirange": lambda value=value: f"{{{value()}}}" for name, value in RANGES.items()},
    "mood": one_of("glad", 'so "so"'),
    "cents": integer(63),
    "instant": lambda: f"{moment()}+00",
}
# What a row's JSON cannot always give back. A query's entry can.
DOUBTFUL = {
    "pair": one_of("(1,a)", "(,)"),
    "regclass": one_of("pg_class"),
    "int2vector": one_of("1 2"),
    "cents[]": one_of("[0:1]={1,2}"),
    "mood[]": one_of("{glad}", "[2:2]={glad}"),
    "jsonb[]": one_of('{"[1, 2]","null",NULL}', "{{1},{2}}"),
    "moments": one_of('["2026-01-01 00:00+00",)'),
}


def array(element, delimiter):
    def item():
        return rng.choice(["NULL", *['"' + str(element()).replace("\\", "\\\\").replace('"', '\\"') + '"'] * 3])

    def row():
        return "{" + delimiter.join([item(), item()]) + "}"

    return lambda: rng.choice(["{}", row(), "[0:1]=" + row(), "{" + delimiter.join([row(), row()]) + "}"])


ARRAYS = {
    f"{name}[]": array(value, ";" if name == "box" else ",")
    for name, value in TYPES.items()
    if name not in ("json", "jsonb", "mood", "cents", "instant", "pg_snapshot")
}
EXACT = TYPES | ARRAYS | {"jsonb[]": one_of('{"{\\"a\\": 1.5}","2"}')}


def create(site, table, types):
    columns = ", ".join(f"c{number} {name}" for number, name in enumerate(types))
    site.sql(f"create table {table} (id int primary key, {columns})")
    for key in range(ROWS):
        values = [None if key == 0 else str(value()) for value in types.values()]
        site.sql(f"insert into {table} values ({key}{', %s' * len(values)})", values)


@pytest.fixture(scope="module")
def site(postgres, redis_server):
    with ExitStack() as stack:
        site = Site(postgres, redis_server, stack, "types")
        site.sql("""
            create type mood as enum ('glad', 'so "so"'); create type pair as (n int, t text);
            create domain cents as bigint; create domain instant as timestamptz;
            create type moments as range (subtype = timestamptz)""")
        create(site, "every", EXACT)
        doubtful = [f"doubtful{number}" for number in range(len(DOUBTFUL))]
        for table, item in zip(doubtful, DOUBTFUL.items(), strict=True):
            create(site, table, dict([item]))
        site.sql("""
            create table few (id int primary key, day date, at timestamptz, f float8, b bytea, doc jsonb, m mood);
            insert into few values (1, '2026-01-02'), (2, null);
            insert into few values (3, null, '2026-01-02 03:04+00'), (4, null, 'infinity');
            insert into few (id, f, b, doc, m) values
                (5, 0.1::float8 + 0.2, null, null, null), (6, null, '\\x00', null, null),
                (7, null, null, 'null', null), (8, null, null, '{"n": 1.10}', 'glad')""")
        site.start("".join(f"[tables.{table}]\nwarm = true\n" for table in ["every", "few", *doubtful]))
        yield site


def readers(site, stack, configure):
    pool = stack.enter_context(ConnectionPool(site.url, min_size=1, configure=configure, kwargs={"autocommit": True}))

    def driver(sql):
        with pool.connection() as connection:
            return connection.cursor(row_factory=dict_row).execute(sql).fetchall()

    return site.cache(pool), driver


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/St_Johns"])
def test_every_type_hits_with_the_drivers_value(site, stack, zone):
    cache, driver = readers(site, stack, lambda connection: connection.execute(f"set timezone = '{zone}'"))
    expected = exact(driver("select * from every order by id"))
    assert exact(until_hit(cache, lambda: cache.table("every").get_many(range(ROWS)))) == expected
    assert exact(until_hit(cache, lambda: cache.query("select * from every order by id"))) == expected


@pytest.mark.parametrize("number", range(len(DOUBTFUL)), ids=list(DOUBTFUL))
def test_what_a_row_cannot_give_back_is_read_from_postgres(site, stack, number):
    cache, driver = readers(site, stack, lambda connection: connection.execute("set timezone = 'Asia/Tokyo'"))
    table, sql = cache.table(f"doubtful{number}"), f"select * from doubtful{number} order by id"
    until_stored(cache, lambda: table.get_many(range(ROWS)))
    rows, counted = routes(cache, lambda: table.get_many(range(ROWS)))
    assert exact(rows) == exact(driver(sql))
    assert "undecodable" in counted
    # The text of a regclass comes from the catalog, so no plan allows it.
    if "regclass" not in list(DOUBTFUL)[number]:
        assert exact(until_hit(cache, lambda: cache.query(sql))) == exact(driver(sql))


def until_stored(cache, read):
    until(lambda: routes(cache, read)[1] <= {"hits", "undecodable"})


def own_loaders(connection):
    connection.execute("set timezone = 'Asia/Tokyo'")
    connection.adapters.register_loader("timestamptz", TextLoader)
    set_json_loads(lambda data: ("document", bytes(data)), connection)
    register_enum(EnumInfo.fetch(connection, "mood"), connection)


@pytest.mark.parametrize(
    "setting", ["datestyle = 'SQL, DMY'", "extra_float_digits = 0", "bytea_output = escape", "client_encoding = latin2"]
)
def test_a_sessions_own_settings_shape_every_answer(site, stack, setting):
    cache, driver = readers(site, stack, lambda connection: connection.execute(f"set {setting}"))
    keys = [1, 2, 5, 6, 7, 8]
    until_stored(cache, lambda: cache.table("few").get_many(keys))
    expected = driver("select * from few where id not in (3, 4) order by id")
    assert exact(cache.table("few").get_many(keys)) == exact(expected)


def test_the_applications_own_loaders_are_used(site, stack):
    cache, driver = readers(site, stack, own_loaders)
    table = cache.table("few")
    until_stored(cache, lambda: table.get_many(range(1, 9)))
    assert exact(table.get_many(range(1, 9))) == exact(driver("select * from few order by id"))
    assert until_hit(cache, lambda: table.get(8))["doc"] == ("document", b'{"n": 1.10}')


def test_a_value_that_the_driver_refuses_is_the_drivers_error(site):
    until(lambda: site.redis.client.exists(f"{site.name}:few:4"))
    with pytest.raises(psycopg.DataError, match="too large"):
        site.cache().table("few").get(4)
