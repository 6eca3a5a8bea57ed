import asyncio
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from psycopg_pool import ConnectionPool
from support import ORDERS, routes, until_hit

from walcache import AsyncCache
from walcache._backoff import LIMIT, PAUSE_SECONDS, Backoff


def test_a_query_follows_tables_that_it_does_not_name(site):
    site.sql(f"""{ORDERS};
        create table rates (id int primary key, rate int); insert into rates values (1, 2);
        create function rate() returns int language plpgsql stable as 'begin return (select rate from rates); end'""")
    site.start("[tables.orders]\n[tables.rates]")
    cache, sql = site.cache(), "select sum(rank) * rate() as total from orders"
    for change, table in ("select", "rates"), ("update rates set rate = 3", "rates"), ("truncate orders", "orders"):
        site.sql(change)
        site.catch_up(table)
        assert cache.query(sql) == until_hit(cache, lambda: cache.query(sql)) == site.sql(sql)


def test_partitions_count_as_their_root(site):
    site.sql("""
        create table p (id int primary key) partition by range (id); create table p1 partition of p default;
        insert into p values (1)""")
    site.start("[tables.p]")
    cache = site.cache()
    assert until_hit(cache, lambda: cache.query("select * from p")) == [{"id": 1}]
    assert routes(cache, lambda: cache.query("select * from p1"))[1] == {"unmanaged"}


def test_what_cannot_be_vouched_for_is_counted_and_not_cached(site):
    site.sql(f"""{ORDERS};
        create view shown as select * from orders; create table other (id int primary key); create sequence s;
        create table hiding (id int primary key, secret text);
        create table listed (id int primary key);
        create table big (id int primary key, v text);
        insert into big select i, repeat('x', 900) from generate_series(1, 9) i""")
    hiding = '[tables.hiding]\nexclude = ["secret"]\n[tables.listed]\ncolumns = ["id"]'
    site.start(f'max_row_size = "4KB"\n[tables.orders]\n[tables.big]\n{hiding}')
    cache = site.cache()
    for reason, sql, params in [
        ("no_table", "select 1", None),
        ("unmanaged", "select * from shown", None),
        ("unmanaged", "select * from orders where false and exists (select from other)", None),
        ("unmanaged", "select count(*) from orders, pg_class", None),
        ("unmanaged", "select count(*) from orders, s", None),
        ("restricted", "select id from hiding", None),
        ("restricted", "select * from listed", None),
        ("locking", "select * from orders for no key update", None),
        ("volatile", "select NOW () from orders", None),
        ("volatile", "select * from orders order by pg_catalog.random()", None),
        ("volatile", "select * from orders where closed < current_date", None),
        ("volatile", "select * from orders where closed < 'today'", None),
        ("volatile", "select * from orders where closed < %s", ["today"]),
        ("too_large", "select * from big", None),
    ]:
        counted = [routes(cache, lambda sql=sql, params=params: cache.query(sql, params))[1] for _ in range(4)]
        assert counted[1:] == [{reason}] * 3, sql
    assert until_hit(cache, lambda: cache.query("""select 'random() for update' as "now()" from orders -- now()"""))


@pytest.mark.parametrize(
    "sql", ["delete from orders returning id", "with d as (delete from orders) select * from orders for update"]
)
def test_a_statement_that_writes_is_an_error(site, sql):
    site.sql(ORDERS)
    cache = site.cache(pool_size=1)
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        cache.query(sql)
    assert cache.query("select count(*) from orders") == [{"count": 6}]


def test_the_key_tells_parameters_and_settings_apart(site):
    cache = site.with_orders().cache()
    for value in [1, "1", 1.0, Decimal(1), True, "t", None, [1], "{1}", date(2026, 1, 1), "2026-01-01"]:
        sql, params = "select %(v)s as v from orders where id = 1", {"v": value}
        assert repr(until_hit(cache, lambda sql=sql, params=params: cache.query(sql, params))) == repr(
            site.sql(sql, params)
        )
    sql = "select to_char(timestamptz '2026-01-01 00:00Z', 'HH24') as hour from orders limit 1"
    tokyo = site.cache(site.url + "?options=-ctimezone%3DAsia/Tokyo")
    assert until_hit(cache, lambda: cache.query(sql)) == [{"hour": "00"}]
    assert until_hit(tokyo, lambda: tokyo.query(sql)) == [{"hour": "09"}]


def test_nothing_is_stored_from_a_connection_whose_settings_have_changed(site, stack):
    pool = stack.enter_context(ConnectionPool(site.with_orders().url, min_size=1))
    cache, other = site.cache(pool), site.cache()
    sql = "select to_char(timestamptz '2026-01-01 00:00Z', 'HH24') as hour from orders where id = %s"
    until_hit(cache, lambda: cache.query(sql, [1]))
    with pool.connection() as connection:
        assert not connection.autocommit
        connection.execute("set timezone = 'Asia/Tokyo'")
    assert cache.query(sql, [2]) == [{"hour": "09"}]
    assert [other.query(sql, [2]) for _ in range(3)] == [[{"hour": "00"}]] * 3


def test_a_slow_answer_cannot_hide_a_change(site, stack):
    class Overtaken(psycopg.adapt.Loader):
        def load(self, data):
            if changes:
                site.sql(changes.pop())
                site.catch_up("orders")
            return int(bytes(data))

    changes, sql = [], "select count(*) from orders where id > %s"
    pool = ConnectionPool(
        site.with_orders().url, min_size=1, configure=lambda c: c.adapters.register_loader("int8", Overtaken)
    )
    cache = site.cache(stack.enter_context(pool))
    until_hit(cache, lambda: cache.query(sql, [9]))
    changes.append("delete from orders")
    assert cache.query(sql, [0]) == [{"count": 6}]
    assert cache.query(sql, [0]) == [{"count": 0}]


def test_entries_that_keep_dying_unread_are_not_stored_for_a_while():
    backoff = Backoff()
    assert all(backoff.miss("shape", b"stamps of one change", 0) for _ in range(2 * LIMIT))
    backoff.hit("shape")
    assert [backoff.miss("shape", bytes([n]), 0) for n in range(LIMIT)] == [True] * (LIMIT - 1) + [False]
    assert not backoff.miss("shape", None, PAUSE_SECONDS - 0.1)
    assert backoff.miss("another", None, 0)
    assert backoff.miss("shape", None, PAUSE_SECONDS)


def test_a_statement_that_locks_is_not_run_again_when_its_connection_breaks(site):
    site.sql(f"{ORDERS}; create sequence runs")
    sql = "select nextval('runs'), pg_terminate_backend(pg_backend_pid()) from orders where id = 1 for update"

    async def query_async():
        async with AsyncCache(site.url) as cache:
            await cache.query(sql)

    for runs, query in enumerate([lambda: site.cache().query(sql), lambda: asyncio.run(query_async())], 1):
        with pytest.raises(psycopg.OperationalError):
            query()
        assert site.sql("select last_value from runs") == [{"last_value": runs}]


def test_nothing_is_stored_from_a_connection_with_a_temporary_table(site, stack):
    pool = stack.enter_context(ConnectionPool(site.with_orders().url, min_size=1))
    cache, other, sql = site.cache(pool), site.cache(), "select count(*) from orders where id > %s"
    until_hit(cache, lambda: cache.query(sql, [1]))
    with pool.connection() as connection:
        connection.execute("create temp table orders (id int)")
    assert cache.query(sql, [0]) == [{"count": 0}]
    assert until_hit(other, lambda: other.query(sql, [0])) == [{"count": 6}]
