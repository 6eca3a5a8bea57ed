import enum
import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from psycopg_pool import ConnectionPool
from sandbox import until
from support import ORDERS, READS, routes, until_hit, until_sent

import walcache
from walcache._wants import MAX_BYTES, messages


def test_every_read_follows_every_kind_of_change(site):
    cache = site.with_orders().cache()
    for change in [
        "select",
        "insert into orders values (7, 'n7', 1, -9)",
        "update orders set customer = 0 where id = 5",
        "update orders set number = 'gone' where id = 4; update orders set number = 'n4' where id = 6",
        "delete from orders where id = 7",
        "update orders set closed = '2026-01-01' where id = 3",
    ]:
        site.sql(change)
        site.catch_up()
        assert [read(cache) for read, _ in READS] == [site.sql(sql) for _, sql in READS], change
        site.check_every_read_hits(cache)


def test_absence_is_cached_and_ends_with_an_insert(site):
    cache = site.with_orders().cache()
    orders = cache.table("orders")
    assert until_hit(cache, lambda: orders.get_many([9, 1, 9]))[::2] == [None, None]
    site.sql("insert into orders values (9)")
    site.catch_up()
    assert orders.get(9)["id"] == 9


def test_a_list_survives_changes_to_other_groups(site):
    cache = site.with_orders().cache()
    other_rows = itertools.count(8)

    def survives():
        rows = until_hit(cache, lambda: cache.table("orders").list({"customer": 1}))
        site.sql("insert into orders values (%s, null, 0)", [next(other_rows)])
        site.catch_up()
        return routes(cache, lambda: cache.table("orders").list({"customer": 1})) == (rows, {"hits"})

    until(survives)


def test_keys_of_many_types_and_odd_names(site):
    class Size(enum.IntEnum):
        LARGE = 3

    at = datetime(2026, 3, 1, 9, 0, 0, 120000, timezone(timedelta(hours=9)))
    key = ("a:%{ž}", uuid.UUID(int=7), at, date(2026, 1, 2), b"\0\xff", True, Decimal("1.10"), Size.LARGE)
    site.sql("""
        create schema "B%s"; create table "B%s"."T.x" (
            "t%" text, u uuid, at timestamptz, d date, b bytea, "y\\""s" bool, n numeric, p0 int,
            primary key ("t%", u, at, d, b, "y\\""s", n, p0));
        create table secrets (id text primary key); insert into secrets values ('open sesame');
        create table lines (a int, b int, primary key (a, b)); insert into lines values (1, 2)""")
    site.sql(f'insert into "B%%s"."T.x" values ({", ".join(["%s"] * 8)})', [*key[:7], 3])
    site.start("""[tables.'"B%s"."T.x"']\n[tables.secrets]\n[tables.lines]\nkey = "l:{b}:of-{a}"\n""")
    cache = site.cache()
    assert tuple(until_hit(cache, lambda: cache.table('B%s."T.x"').get(key)).values()) == key
    assert len(until_hit(cache, lambda: cache.table('B%s."T.x"').list({"t%": key[0], "at": at}, ["-t%"]))) == 1
    assert until_hit(cache, lambda: cache.table("SECRETS").get("open sesame")) == {"id": "open sesame"}
    assert until_hit(cache, lambda: cache.table("lines").get((1, 2))) == {"a": 1, "b": 2}
    assert routes(cache, lambda: cache.table("lines").get(("001", 2))) == ({"a": 1, "b": 2}, {"misses"})


def test_lookups_by_expression_partial_and_composite_indexes(site):
    site.sql("""
        create table users (id int primary key, login text, team int, seat int, closed bool);
        create unique index on users (lower(login)); create unique index by_seat on users (team, seat) where not closed;
        insert into users values (1, 'Ada', 7, 2, true), (2, 'Bo', 7, 2, false)""")
    site.start('[tables.users]\nlookups = ["login", "by_seat"]')
    cache = site.cache()
    users = cache.table("users")
    assert users.get_many_by("login", ["ADA", "nobody"]) == [users.get(1), None]
    assert until_hit(cache, lambda: users.get_by("login", "ADA"))["id"] == 1
    assert until_hit(cache, lambda: users.get_by("by_seat", (7, 2)))["id"] == 2
    site.sql("update users set closed = true")
    site.catch_up()
    assert users.get_by("by_seat", (7, 2)) is None


def test_a_local_time_means_what_it_does_to_the_session(site):
    site.sql(
        "create table t (id int primary key, at timestamptz unique); insert into t values (1, '2026-01-01 00:00Z')"
    )
    site.start('[tables.t]\nlookups = ["at"]')
    cache = site.cache(site.url + "?options=-ctimezone%3DAsia/Tokyo")
    table, local = cache.table("t"), datetime(2026, 1, 1, 9)
    assert routes(cache, lambda: table.get_by("at", local)["id"]) == (1, {"unmanaged"})
    assert len(until_hit(cache, lambda: table.list({"at": local}))) == 1


def test_an_excluded_column_is_never_selected(site):
    site.sql(f"""
        create table t (id int primary key, secret text unique); insert into t values (1, 'x');
        create role {site.name} login; grant select (id) on t to {site.name}""")
    url = site.url.replace("postgres@", f"{site.name}@")
    site.start('[tables.t]\nexclude = ["secret"]')
    cache = site.cache(url)
    table = cache.table("t")
    assert table.get(1) == until_hit(cache, lambda: table.get(1)) == table.list()[0] == {"id": 1}
    for read in (
        lambda: table.list({"secret": "x"}),
        lambda: table.list({}, ["secret"]),
        lambda: table.get_by("secret", 1),
    ):
        with pytest.raises(walcache.TableError, match="not cached"):
            read()
    site.daemon.stop()
    site.sql("alter table t rename secret to shown")
    with walcache.Cache(url, name=site.name) as without_redis:
        assert without_redis.table("t").get(1) == {"id": 1}


def test_a_hashed_key_is_put_back_and_never_wanted(site):
    site.sql("""
        create table t (v int, id text, n int, primary key (id, n)); insert into t values (1, 'sesame', 1);
        create table alone (id uuid primary key); create table u (id text primary key)""")
    site.start("[tables.t]\nhash_key = true\n[tables.alone]\nhash_key = true\n[tables.u]")
    cache, key = site.cache(), uuid.uuid4()
    site.sql(f"""insert into t values (2, 'se"same', 2); insert into alone values ('{key}')""")
    row = until_hit(cache, lambda: cache.table("t").get(('se"same', 2)))
    assert list(row.items()) == [("v", 2), ("id", 'se"same'), ("n", 2)]
    assert until_hit(cache, lambda: cache.table("alone").get(key)) == {"id": key}
    with site.wants() as heard:
        assert routes(cache, lambda: cache.table("t").get(("sesame", 1))["v"]) == (1, {"misses"})
        cache.table("u").get("plain")
        until_sent(cache)
        assert heard() == [{"table": "u", "keys": [["plain"]]}]


def test_a_hit_shows_a_role_no_more_than_postgres_would(site):
    role = site.name
    site.sql(f"create role {role} login")
    cache = site.with_orders(bound="2s").cache(site.url.replace("postgres@", f"{role}@"))
    site.sql("update orders set rank = rank")

    def read():
        try:
            return cache.table("orders").get(1)
        except psycopg.errors.InsufficientPrivilege:
            return "refused"

    until_hit(owner := site.cache(), lambda: owner.table("orders").get(1))
    assert read() == "refused"
    for change, undo, answer in [
        (f"revoke select on orders from {role}", "select", "refused"),
        ("revoke usage on schema public from public", "grant usage on schema public to public", "refused"),
        ("alter table orders enable row level security", "select", None),
    ]:
        site.sql(f"grant select on orders to {role}")
        assert until_hit(cache, read)["id"] == 1
        site.sql(change)
        until(lambda answer=answer: read() == answer)
        site.sql(undo)


def test_a_pool_that_sets_the_role_at_each_checkout_gives_each_role_its_own_rights(site, stack):
    site.with_orders().sql(f"create role {site.name}")
    roles = ["postgres"]
    pool = ConnectionPool(
        site.url, min_size=1, kwargs={"autocommit": True}, check=lambda c: c.execute(f"set role {roles[-1]}")
    )
    cache = site.cache(stack.enter_context(pool))
    for _ in range(2):
        roles.append("postgres")
        assert until_hit(cache, lambda: cache.table("orders").get(1))["id"] == 1
        roles.append(site.name)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            cache.table("orders").get(1)


def test_the_tenants_that_a_pool_sets_share_no_miss(site, stack):
    site.sql(f"""{ORDERS}; create role {site.name} login; grant select on orders to {site.name};
        alter table orders enable row level security;
        create policy own on orders using (customer::text = current_setting('app.tenant'))""")
    tenant = threading.local()
    pool = ConnectionPool(
        f"{site.url}?user={site.name}",
        kwargs={"autocommit": True},
        check=lambda connection: connection.execute(f"set app.tenant = {tenant.id}"),
    )
    orders = stack.enter_context(walcache.Cache(stack.enter_context(pool), name=site.name)).table("orders")

    def read(tenant_id):
        tenant.id = tenant_id
        return orders.get(1)

    with ThreadPoolExecutor(2) as workers, psycopg.connect(site.url) as holder:
        assert read(1)
        # A second look at the catalog, which the two would share, would wait for the lock in their place.
        orders._reader._engine.database.manifest.lifetime = 60
        holder.execute("lock orders")
        reads = workers.map(read, [1, 0])
        until(lambda: len(site.sql("select pid from pg_locks where not granted")) == 2)
        holder.rollback()
        own, other = reads
    assert (own["id"], other) == (1, None)


def test_a_table_with_no_primary_key_serves_only_statements(site):
    site.sql("create table pairs (a int, b int); insert into pairs values (1, 2)")
    site.start("[tables.pairs]\nfull_identity = true")
    cache = site.cache(exact=True)
    for b in 2, 3:
        assert until_hit(cache, lambda: cache.query("select b from pairs where a = 1")) == [{"b": b}]
        site.sql("update pairs set b = b + 1")
    for read in (pairs := cache.table("pairs")).list, lambda: pairs.get(1):
        with pytest.raises(walcache.TableError, match="no primary key"):
            read()


def test_without_a_manifest_no_hidden_column_is_shown(site):
    site.sql("create table t (id int primary key, secret text); insert into t values (1, 'x')")
    site.start('[tables.t]\nexclude = ["secret"]')
    table = site.cache().table("t")
    assert table.get(1) == {"id": 1}
    site.daemon.stop()
    site.sql(f"drop schema {site.name} cascade")
    site.redis.client.delete(*site.redis.client.keys(f"{site.name}:*"))
    until(lambda: [table.get(1)] == table.list() == [{"id": 1}] and not table._reader._engine.database.manifest.salt)
    assert [table.get(1)] == table.list() == [{"id": 1}]
    with pytest.raises(walcache.TableError, match="no daemon"):
        site.cache().table("t").get(1)


def test_before_a_daemons_first_start_grants_say_what_is_hidden(site):
    site.with_orders().daemon.stop()
    site.sql(f"""delete from {site.name}.manifest; delete from {site.name}.tables;
        create role {site.name} login; grant select (id, rank) on orders to {site.name}""")
    assert site.cache(f"{site.url}?user={site.name}").table("orders").get(1) == {"id": 1, "rank": -1}
    with pytest.raises(walcache.TableError, match="no daemon"):
        site.cache().table("orders").get(1)


def test_a_migration_reaches_a_running_reader(site):
    cache = site.with_orders(bound="2s").cache()
    site.check_every_read_hits(cache)
    site.sql("alter table orders alter rank type numeric(4, 1), add born date default '2026-01-01'")
    until(lambda: cache.table("orders").get(1) == site.sql(READS[0][1])[0])
    site.check_every_read_hits(cache)
    site.daemon.stop()
    site.sql("alter table orders drop born")
    assert "born" not in cache.table("orders").list({"rank": -2})[0]


@pytest.mark.parametrize("change", ["drop constraint orders_number_key", "drop number"])
def test_a_read_that_waits_for_a_migration_finds_the_table_as_it_is_left(site, change):
    site.sql(ORDERS)
    with walcache.Cache(site.url) as cache, ThreadPoolExecutor(1) as worker, psycopg.connect(site.url) as migration:
        migration.execute(f"alter table orders {change}")
        read = worker.submit(cache.table("orders").get, 1)
        until(lambda: site.sql("select pid from pg_locks where not granted and relation = 'orders'::regclass"))
        migration.commit()
        assert [read.result()] == site.sql(READS[0][1])


def test_everything_works_with_no_redis_and_statements_begin_to_hit_with_a_daemon(site):
    site.sql(ORDERS)
    with walcache.Cache(site.url, name=site.name) as plain:
        for read, sql in READS:
            assert routes(plain, lambda read=read: read(plain.after(plain.token()))) == (site.sql(sql), {"unmanaged"})
    cache, (read, sql) = site.cache(), READS[-1]
    assert routes(cache, lambda: read(cache)) == (site.sql(sql), {"unmanaged"})
    site.start('[tables.orders]\nlookups = ["number"]')
    until_hit(cache, lambda: read(cache))
    site.check_every_read_hits(cache)


def test_a_manifest_from_the_future(site):
    site.with_orders().daemon.stop()
    site.sql(f"""update {site.name}.tables set definition = definition || '{{"requires": ["magic"]}}'""")
    cache = site.cache()
    assert routes(cache, lambda: cache.table("orders").get(1))[1] == {"unmanaged"}
    site.sql(f"update {site.name}.manifest set format = 2")
    with pytest.raises(walcache.ConfigError, match="upgrade"):
        site.cache().table("orders").get(1)


def test_large_batches_and_lists(site):
    site.sql("create table t (id int primary key); insert into t select generate_series(0, 2499)")
    site.start("[tables.t]")
    cache, expected = site.cache(), [{"id": key} for key in range(2500)]
    assert until_hit(cache, lambda: cache.table("t").get_many(range(2500))) == expected
    assert until_hit(cache, cache.table("t").list) == expected


def test_wants_are_split_to_fit():
    keys = [(f"{number:0200}",) for number in range(1000)]
    wants = list(messages({"table": "t"}, "keys", keys))
    assert max(map(len, wants)) <= MAX_BYTES
    assert [tuple(key) for want in wants for key in json.loads(want)["keys"]] == keys


def test_bad_input_names_its_cause(site):
    cache = site.with_orders().cache()
    orders = cache.table("orders")
    for error, words, read in [
        (walcache.TableError, "no table", lambda: cache.table("odres").get(1)),
        (walcache.TableError, "not a table name", lambda: cache.table("a.b.c")),
        (walcache.TableError, "no unique index", lambda: orders.get_by("rank", 1)),
        (walcache.TableError, "1 part", lambda: orders.get((1, 2))),
        (walcache.TableError, "no column", lambda: orders.list({"id; drop table orders": 1})),
        (TypeError, "NoneType", lambda: orders.get(None)),
        (TypeError, "one string", lambda: orders.get_many("12")),
        (ValueError, "bytes at most", lambda: orders.get_by("number", "x" * 40_000)),
        (ValueError, "limit", lambda: orders.list(limit=-1)),
        (walcache.ConfigError, "exact=True", lambda: site.cache(allow_stale=1)),
        (psycopg.DataError, "seven", lambda: orders.get("seven")),
    ]:
        with pytest.raises(error, match=words):
            read()


def test_an_empty_token_is_none_and_a_damaged_one_reads_postgres(site):
    cache = site.with_orders().cache()
    row = until_hit(cache, lambda: cache.after("").table("orders").get(1))
    assert routes(cache, lambda: cache.after("1-x").after("").table("orders").get(1)) == (row, {"token"})


def test_an_unlisted_table_gives_the_columns_that_the_role_may_select(site):
    site.sql(f"{ORDERS}; create role {site.name} login; grant select (id, rank) on orders to {site.name}")
    with walcache.Cache(f"{site.url}?options=-crole%3D{site.name}", name=site.name) as cache:
        orders = cache.table("orders")
        assert [orders.get(1)] == orders.list(limit=1) == [{"id": 1, "rank": -1}]
