import asyncio
import random
import time
from contextlib import ExitStack
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from psycopg_pool import ConnectionPool
from sandbox import until
from support import ORDERS, Site, routes, until_hit, until_sent

from walcache import AsyncCache

LINES = """select o.id, p.name from orders o join lines l on l.order_id = o.id join products p on p.id = l.product
    where o.customer = %s order by 1, 2"""


@pytest.fixture(scope="module")
def shop(postgres, redis_server):
    with ExitStack() as stack:
        site = Site(postgres, redis_server, stack, "queries")
        site.sql(f"""{ORDERS};
            create table lines (id int primary key, order_id int, product int);
            create table products (id int primary key, name text);
            create table hiding (id int primary key, secret text); insert into hiding values (1, 'hunter2');
            create view shown as select * from orders; create table other (id int primary key); create sequence runs;
            create table brief (id int primary key);
            create function stamp() returns text language sql as 'select clock_timestamp()::text'""")
        tables = "".join(f"[tables.{name}]\n" for name in ("orders", "lines", "products", "hiding"))
        site.start(f'max_row_size = "4KB"\n{tables}exclude = ["secret"]\n[tables.brief]\nttl = "1s"')
        yield site


@pytest.fixture
def site(shop, stack):
    shop.stack = stack
    shop.sql("""
        delete from orders; insert into orders select i, 'n' || i, i % 2, -i from generate_series(1, 6) i;
        delete from lines; insert into lines select i, i, i from generate_series(1, 6) i;
        delete from products; insert into products select i, 'p' || i from generate_series(1, 6) i""")
    shop.catch_up()
    return shop


def learn_read_set(site, cache):
    """Waits until a join outlives changes to other rows of all its tables."""

    def survives():
        rows = until_hit(cache, lambda: cache.query(LINES, [1]))
        site.sql("""update orders set rank = rank + 1 where id = 2; update lines set product = 2 where id = 2;
            update products set name = name || '!' where id = 2""")
        site.catch_up()
        return routes(cache, lambda: cache.query(LINES, [1])) == (rows, {"hits"})

    until(survives)


@pytest.mark.parametrize("local", [0, 1 << 20])
def test_a_join_outlives_other_rows_and_follows_its_own(site, local):
    cache = site.cache(local=local)
    for change in [
        "update products set name = 'renamed' where id = 1",
        "insert into lines values (9, 1, 3)",
        "update orders set customer = 0 where id = 3",
        "update orders set customer = 1 where id = 4",
        "delete from lines where id = 5",
    ]:
        learn_read_set(site, cache)
        site.sql(change)
        site.catch_up()
        assert routes(cache, lambda: cache.query(LINES, [1])) == (site.sql(LINES, [1]), {"misses"}), change


def test_a_range_of_keys_outlives_other_rows_with_no_query_for_its_marks(site):
    cache, sql = site.cache(site.logged_url), "select sum(rank) from orders where id between %s and 7"

    def read_after(change):
        until_hit(cache, lambda: cache.query(sql, [5]))
        site.sql(change)
        site.catch_up()
        rows, outcome = routes(cache, lambda: cache.query(sql, [5]))
        assert rows == site.sql(sql, [5])
        return outcome

    with site.statements() as count:
        for own in "insert into orders values (7, 'n7', 1, 70)", "delete from orders where id = 5":
            until(lambda: read_after("update orders set rank = rank + 1 where id = 4") == {"hits"})
            assert read_after(own) == {"misses"}
        assert count("read_set(") == 0


def test_the_process_keeps_a_result_that_has_expired_in_redis(site):
    cache, sql = site.cache(), "select count(*) from brief"
    until_hit(cache, lambda: cache.query(sql))
    time.sleep(1.1)
    assert routes(cache, lambda: cache.query(sql))[1] == {"hits"}


def test_marks_are_taken_only_of_tables_that_have_been_seen_to_change(site):
    cache, sql = site.cache(site.logged_url), f"{LINES}, o.rank"
    until_hit(cache, lambda: cache.query(sql, [1]))
    site.sql("update products set name = 'renamed' where id = 1")
    site.catch_up()
    with site.statements() as count:
        assert routes(cache, lambda: cache.query(sql, [1])) == (site.sql(sql, [1]), {"misses"})
        assert count("""$3 = '["products"]'""") == 1


@pytest.mark.parametrize(("reads_of_each", "read_sets"), [(1, 0), (2, 10)])
def test_cold_misses_take_read_sets_only_while_their_entries_are_read_again(site, reads_of_each, read_sets):
    cache, sql = site.cache(site.logged_url), f"select rank as read_{reads_of_each} from orders where customer = %s"
    until_hit(cache, lambda: cache.query(sql, [1]))
    site.sql("update orders set rank = 0 where id = 1")
    site.catch_up()
    cache.query(sql, [1])
    with site.statements() as count:
        for keys in range(2, 42), range(42, 52):
            count()
            for key in sorted([*keys] * reads_of_each):
                cache.query(sql, [key])
        assert count("read_set(") == read_sets


def test_an_entry_of_an_earlier_catalog_epoch_is_one_miss(site):
    cache, sql = site.cache(), "select max(id) from lines"
    until_hit(cache, lambda: cache.query(sql))
    until_sent(cache)
    catalog = (keys := cache._engine.database.keys).catalog
    site.sql("create function unrelated() returns int return 1")
    until(lambda: cache.query(sql) and keys.catalog != catalog)
    assert until_hit(cache, lambda: cache.query(sql)) == [{"max": 6}]
    assert cache.stats()["misses"] == 2


def test_a_read_of_no_table_is_sent_alone(site):
    cache = site.cache(site.logged_url)
    until(lambda: routes(cache, lambda: cache.query("select 1"))[1] == {"no_table"})
    with site.statements() as count:
        cache.query("select 1")
        assert count() == 1


def test_random_writes_never_leave_a_stale_result(site):
    cache, rng = site.cache(), random.Random(22)
    learn_read_set(site, cache)
    hits = cache.stats()["hits"]
    for _ in range(40):
        table, column = rng.choice([("orders", "customer"), ("lines", "order_id"), ("lines", "product")])
        site.sql(f"update {table} set {column} = {rng.randrange(7)} where id = {rng.randrange(7)}")
        site.catch_up()
        for customer in range(7):
            assert cache.query(LINES, [customer]) == site.sql(LINES, [customer])
    assert cache.stats()["hits"] - hits > 100


def test_without_zmscore_a_result_lasts_until_its_tables_change(site):
    rights = ["on", ">pw", "~*", "&*", "+@all", "-zmscore"]
    site.redis.client.execute_command("ACL SETUSER", site.name, *rights)
    learn_read_set(site, site.cache())
    cache = site.cache(redis=site.redis.url.replace("//", f"//{site.name}:pw@"))
    for _ in range(3):
        until_hit(cache, lambda: cache.query(LINES, [1]))
        site.sql("update products set name = name || '!' where id = 1")
        site.catch_up()
        assert routes(cache, lambda: cache.query(LINES, [1])) == (site.sql(LINES, [1]), {"misses"})


def test_what_the_daemon_refuses_is_counted_and_not_wanted_again(site):
    cache = site.cache()
    for reason, sql, params in [
        ("no_table", "select 1", None),
        ("unmanaged", "select * from orders where false and exists (select from other)", None),
        ("locking", "select * from orders for no key update", None),
        ("volatile", "select stamp() from orders", None),
        ("volatile", "select * from orders where closed < 'today'", None),
        ("volatile", "select * from orders where closed < %s", ["today"]),
        ("too_large", "select repeat('x', 900) from orders", None),
        ("unsupported", "show timezone", None),
    ]:

        def count(sql=sql, params=params):
            return routes(cache, lambda: cache.query(sql, params))[1]

        assert until(lambda: count() - {"no_plan"}) == {reason}, sql
        until_sent(cache)
        with site.wants() as heard:
            assert [count() for _ in range(3)] == [{reason}] * 3, sql
            until_sent(cache)
            assert not [want for want in heard() if "statement" in want]
    assert until_hit(cache, lambda: cache.query("select id from shown where number <> %s -- now()", ["for today"]))


def test_no_value_is_wanted_and_a_secret_stays_in_the_process(site):
    cache = site.cache()
    with site.wants() as heard:
        sql = "select secret from hiding where secret in ('hunter2', %s) /* hunter3 */"
        assert until_hit(cache, lambda: cache.query(sql, ["hunter4"])) == [{"secret": "hunter2"}]
        until_sent(cache)
        text = "select secret from hiding where secret in ('', $1)"
        assert {"statement": text, "schemas": ["pg_catalog", "public"]} in heard()
    client = site.redis.client
    assert not [
        key for key in client.scan_iter(f"{site.name}:*", _type="string") if b"hunter" in (client.get(key) or b"")
    ]


def test_counts_go_to_the_daemon(site, monkeypatch):
    monkeypatch.setattr("walcache._wants.COUNTS_SECONDS", 0.2)
    cache, sql, counts = site.cache(), "select max(name) from products where id > 0", []
    with site.wants() as heard:
        for change in "select", "update products set name = 'z'":
            site.sql(change)
            site.catch_up()
            until_hit(cache, lambda: cache.query(sql))

        def has_both_hits():
            counts.extend(each for want in heard() for each in want.get("counts", ()) if "max" in each["statement"])
            return sum(each["hits"] for each in counts) == 2

        until(has_both_hits)
    assert {each["statement"] for each in counts} == {"select max(name) from products where id > 1"}
    assert [each["outdated_by"] for each in counts if each["misses"].get("outdated")] == [{"products": 1}]
    assert sum(each["postgres_ms"] for each in counts) > 0


@pytest.mark.parametrize(
    ("sql", "params", "sqlstate"),
    [
        ("delete from orders returning id", None, "25006"),
        ("with d as (delete from orders) select * from orders for update", None, "25006"),
        ("select 1; commit; delete from orders", None, "42601"),
        ("select E'\\n'; commit; delete from orders", [], "42601"),
        ("select %s; commit; delete from orders", [1], "42601"),
    ],
)
def test_a_statement_that_writes_is_an_error(site, sql, params, sqlstate):
    cache = site.cache(pool_size=1)
    with pytest.raises(psycopg.Error) as raised:
        cache.query(sql, params)
    assert raised.value.sqlstate == sqlstate
    assert cache.query("select count(*), ';%%' as text from orders;", []) == [{"count": 6, "text": ";%"}]


def test_a_statement_cannot_alter_the_pools_session(site):
    cache = site.cache(pool_size=1)
    sql = "select set_config('search_path', 'nowhere', false)"
    until(lambda: routes(cache, lambda: cache.query(sql))[1] == {"volatile"})
    assert until_hit(cache, lambda: cache.query("select count(*) from orders")) == [{"count": 6}]


def test_what_a_statement_that_locks_has_set_is_noticed(site):
    cache, sql = site.cache(pool_size=1), "select timestamptz '2026-01-01 00:00Z'::text as at from orders where id = %s"
    until_hit(cache, lambda: cache.query(sql, [1]))
    cache.query("select set_config('timezone', 'Asia/Tokyo', false) from orders where id = 1 for update")
    assert cache.query(sql, [2]) == cache.query(sql, [1]) == [{"at": "2026-01-01 09:00:00+09"}]
    until_sent(cache)
    assert until_hit(other := site.cache(), lambda: other.query(sql, [2])) == [{"at": "2026-01-01 00:00:00+00"}]


def test_a_pool_that_sets_up_each_checkout_keeps_its_sessions_apart(site, stack):
    zones, sql = ["UTC"], "select timestamptz '2026-01-01 00:00Z'::text as at from orders where id = 1"
    pool = ConnectionPool(
        site.url, min_size=1, kwargs={"autocommit": True}, check=lambda c: c.execute(f"set timezone = '{zones[-1]}'")
    )
    cache = site.cache(stack.enter_context(pool))
    for zone, hour in [("UTC", "00"), ("Asia/Tokyo", "09")] * 2:
        zones.append(zone)
        assert cache.query(sql)[0]["at"][11:13] == until_hit(cache, lambda: cache.query(sql))[0]["at"][11:13] == hour


def test_the_key_tells_parameters_and_settings_apart(site):
    cache = site.cache()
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
    pool = stack.enter_context(ConnectionPool(site.url, min_size=1))
    cache, other = site.cache(pool), site.cache()
    sql = "select to_char(timestamptz '2026-01-01 00:00Z', 'HH24') as hour from orders where id = %s"
    until_hit(cache, lambda: cache.query(sql, [1]))
    with pool.connection() as connection:
        assert not connection.autocommit
        connection.execute("set timezone = 'Asia/Tokyo'")
    assert cache.query(sql, [1]) == cache.query(sql, [2]) == [{"hour": "09"}]
    assert [other.query(sql, [2]) for _ in range(3)] == [[{"hour": "00"}]] * 3


def test_a_slow_answer_cannot_hide_a_change(site, stack):
    class Overtaken(psycopg.adapt.Loader):
        def load(self, data):
            if changes:
                site.sql(changes.pop())
                site.catch_up()
            return int(bytes(data))

    changes, sql = [], "select count(*) from orders where id > %s and true"
    pool = ConnectionPool(site.url, min_size=1, configure=lambda c: c.adapters.register_loader("int8", Overtaken))
    cache = site.cache(stack.enter_context(pool))
    until_hit(cache, lambda: cache.query(sql, [9]))
    changes.append("delete from orders")
    assert cache.query(sql, [0]) == [{"count": 6}]
    assert cache.query(sql, [0]) == [{"count": 0}]


def test_a_statement_that_locks_is_not_run_again_when_its_connection_breaks(site):
    sql = "select nextval('runs'), pg_terminate_backend(pg_backend_pid()) from orders where id = 1 for update"

    async def query_async():
        async with AsyncCache(site.url) as cache:
            await cache.query(sql)

    for runs, query in enumerate([lambda: site.cache().query(sql), lambda: asyncio.run(query_async())], 1):
        with pytest.raises(psycopg.OperationalError):
            query()
        assert site.sql("select last_value from runs") == [{"last_value": runs}]


def test_nothing_is_stored_from_a_connection_with_a_temporary_table(site, stack):
    pool = stack.enter_context(ConnectionPool(site.url, min_size=1))
    cache, other, sql = site.cache(pool), site.cache(), "select count(*) from orders where id > %s"
    until_hit(cache, lambda: cache.query(sql, [1]))
    with pool.connection() as connection:
        connection.execute("create temp table orders (id int)")
    assert cache.query(sql, [1]) == cache.query(sql, [0]) == [{"count": 0}]
    assert until_hit(other, lambda: other.query(sql, [0])) == [{"count": 6}]
