import itertools
import json
import time
from contextlib import contextmanager

import psycopg
from psycopg.rows import dict_row
from sandbox import Daemon, until

import walcache
from walcache._fresh_keys import YOUNG_SECONDS

ORDERS = """
    create table orders (id int primary key, number text unique, customer int, rank int, closed date);
    insert into orders select i, 'n' || i, i % 2, -i from generate_series(1, 6) i
"""
ORDERS_CONFIG = '[tables.orders]\nlookups = ["number"]\nlists = ["customer"]\n'
# Each kind of read, with the SQL that must give the same.
READS = [
    (lambda cache: [cache.table("orders").get(1)], "select * from orders where id = 1"),
    (lambda cache: cache.table("orders").get_many([2, 3]), "select * from orders where id in (2, 3) order by id"),
    (lambda cache: [cache.table("orders").get_by("number", "n4")], "select * from orders where number = 'n4'"),
    (
        lambda cache: cache.table("orders").list({"customer": 1, "closed": None}, ["rank"], limit=2, offset=1),
        "select * from orders where customer = 1 and closed is null order by rank limit 2 offset 1",
    ),
    (lambda cache: cache.table("orders").list(order_by=["-rank"]), "select * from orders order by rank desc, id"),
    (
        lambda cache: cache.query("select sum(rank) from orders where customer = %s", [1]),
        "select sum(rank) from orders where customer = 1",
    ),
]
_numbers = itertools.count()


class Site:
    """An empty `public` schema and a name of one test's own, on servers that all tests share."""

    def __init__(self, postgres, redis, stack, database="postgres"):
        self.name, self.postgres, self.redis, self.stack = f"site{next(_numbers)}", postgres, redis, stack
        if database != "postgres":
            with psycopg.connect(postgres.url(), autocommit=True) as admin:
                admin.execute(f"create database {database}")
        self.url = postgres.url(database)
        self.logged_url = f"{self.url}?options=-clog_statement%3Dall"
        self.connection = stack.enter_context(
            psycopg.connect(self.url, autocommit=True, row_factory=dict_row, prepare_threshold=None)
        )
        self.sql("drop schema public cascade; create schema public; grant usage on schema public to public")

    def sql(self, text, params=None):
        cursor = self.connection.execute(text, params)
        return cursor.fetchall() if cursor.description else None

    def start(self, config, *, bound="60s", redis_url=None):
        config = f'name = "{self.name}"\nmax_staleness = "{bound}"\n{config}'
        self.daemon = self.stack.enter_context(Daemon(self.url, redis_url or self.redis.url, config))

    def with_orders(self, **options):
        self.sql(ORDERS)
        self.start(ORDERS_CONFIG, **options)
        return self

    def cache(self, postgres=None, redis=None, **options):
        options = {"name": self.name, "redis_timeout": 30} | options
        return self.stack.enter_context(walcache.Cache(postgres or self.url, redis or self.redis.url, **options))

    def token(self):
        return self.sql(f"select {self.name}.token()")[0]["token"]

    def catch_up(self):
        """Waits until the daemon has applied every commit so far, and no process holds an older key for young."""
        position, key = int(self.token().split("-")[2], 16), f"{self.name}:~position"
        until(lambda: (found := self.redis.client.get(key)) and int(found.split()[2], 16) >= position)
        time.sleep(YOUNG_SECONDS)

    def settle(self):
        """Also waits until it has looked at the catalog, so that earlier DDL starts no new epoch later."""
        position, client = self.token().split("-")[2], self.redis.client

        def has_probed():
            client.publish(f"{self.name}:~want", json.dumps({"probe": position}))
            found = [client.get(key) for key in client.keys(f"{self.name}:~fresh:*")]
            return found and all(fresh and int(fresh.split()[3], 16) > int(position, 16) for fresh in found)

        until(has_probed)
        self.catch_up()

    @contextmanager
    def statements(self):
        """Gives a function that counts a text in what `logged_url`'s connections have sent since its last call."""
        with (self.postgres.folder / "log").open() as log:
            log.seek(0, 2)
            yield lambda text="LOG:": log.read().count(text)

    @contextmanager
    def wants(self):
        """Gives a function that lists the wants since its last call. Redis passes them on in order."""

        def heard():
            self.redis.client.publish(f"{self.name}:~want", "{}")
            messages = iter(lambda: until(channel.get_message)["data"], b"{}")
            return [json.loads(message) for message in messages]

        with self.redis.client.pubsub() as channel:
            channel.subscribe(f"{self.name}:~want")
            until(channel.get_message)
            yield heard

    def check_every_read_hits(self, cache):
        for read, sql in READS:
            assert until_hit(cache, lambda read=read: read(cache)) == self.sql(sql)


def routes(cache, read):
    """What a read gives, and the set of ways in which it was counted."""
    before = cache.stats()
    result = read()
    after = cache.stats()
    counted = {name for name, count in after["fallbacks"].items() if count > before["fallbacks"][name]}
    return result, counted | {name for name in ("hits", "misses") if after[name] > before[name]}


def until_sent(cache):
    """Waits until the cache has sent its wants and entries, which it does in the background."""
    until(lambda: not cache._engine.database.redis._is_writing)


def until_hit(cache, read):
    try:
        return until(lambda: (found := routes(cache, read))[1] == {"hits"} and found)[0]
    except TimeoutError:
        raise AssertionError(f"never a hit, but {routes(cache, read)[1]}") from None


def exact(value):
    """Equal for two values only if their types and contents are."""
    if isinstance(value, dict):
        return [(key, exact(inner)) for key, inner in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exact(inner) for inner in value]
    return type(value), repr(value)
