"""With `exact=True`, a hit has every commit that finished before its read began."""

import logging
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg_pool import ConnectionPool
from sandbox import Postgres, until
from support import READS, Site, routes, until_hit

RANK = "select rank from orders where id = 1"


def answers(cache):
    return [read(cache) for read, _ in READS]


@pytest.mark.parametrize("commits", ["on", "off"])
def test_every_kind_of_read_has_a_strangers_commit(site, commits):
    site.sql(f"create role {site.name} superuser login; alter role {site.name} set synchronous_commit = {commits}")
    site.stack.callback(site.sql, f"alter role {site.name} reset all")
    writer = site.stack.enter_context(psycopg.connect(site.url.replace("postgres@", f"{site.name}@"), autocommit=True))
    cache = site.with_orders().cache(exact=True)
    site.check_every_read_hits(cache)
    with site.daemon.frozen():
        for _ in range(3):
            writer.execute("update orders set rank = rank + 1")
            assert answers(cache) == [site.sql(sql) for _, sql in READS]
    site.check_every_read_hits(cache)


def test_while_the_daemon_hangs_a_read_sends_only_its_statement(site):
    cache = site.with_orders().cache(site.logged_url, exact=True)
    until_hit(cache, lambda: cache.query(RANK))
    with site.daemon.frozen(), site.statements() as count:
        site.sql("update orders set rank = 7")
        assert routes(cache, lambda: [cache.query(RANK) for _ in range(50)]) == ([[{"rank": 7}]] * 50, {"token"})
        assert count() == 1 + 50


def test_a_miss_that_began_before_a_commit_is_not_shared_with_a_read_after_it(site, stack):
    class Overtaken(psycopg.adapt.Loader):
        def load(self, data):
            if changes:
                site.sql(changes.pop())
                later.append(workers.submit(cache.query, RANK))
                until(lambda: any(flight.is_joined for flight in cache._engine.database.flights._running.values()))
            return int(bytes(data))

    changes, later, workers = [], [], stack.enter_context(ThreadPoolExecutor(1))
    configure = lambda connection: connection.adapters.register_loader("int4", Overtaken)  # noqa: E731
    pool = stack.enter_context(ConnectionPool(site.with_orders().url, min_size=3, configure=configure))
    cache = site.cache(pool, exact=True)
    until_hit(cache, lambda: cache.query(RANK))
    site.sql("update orders set rank = 2")
    site.catch_up()
    with site.daemon.frozen():
        changes.append("update orders set rank = 3")
        assert (cache.query(RANK), later[0].result()) == ([{"rank": 2}], [{"rank": 3}])


def test_allow_stale_uses_a_token_again(site):
    cache = site.with_orders().cache(site.logged_url, exact=True, allow_stale=30)
    site.check_every_read_hits(cache)
    with site.statements() as count:
        assert routes(cache, lambda: answers(cache))[1] == {"hits"}
        assert count() == 0


def test_a_refused_question_sends_reads_to_postgres_and_is_logged_once(site, caplog, monkeypatch):
    monkeypatch.setattr("walcache._session._RETRY_SECONDS", 0)
    site.with_orders().sql(f"create role {site.name} login; grant select on orders to {site.name}")
    cache = site.cache(site.url.replace("postgres@", f"{site.name}@"), exact=True)
    until_hit(cache, lambda: cache.query(RANK))
    with site.daemon.frozen(), caplog.at_level(logging.WARNING, "walcache"):
        site.sql(f"revoke execute on function {site.name}.position from public; update orders set rank = 7")
        assert routes(cache, lambda: [cache.query(RANK) for _ in range(3)]) == ([[{"rank": 7}]] * 3, {"no_token"})
    assert caplog.text.count("permission denied") == 1


def test_after_a_crash_of_postgres_no_earlier_entry_is_served(redis_server, stack):
    site = Site(stack.enter_context(Postgres()), redis_server, stack).with_orders()
    cache = site.cache(exact=True)
    site.check_every_read_hits(cache)
    with site.daemon.frozen():
        site.postgres.stop()
        site.postgres.start()
        site.connection = stack.enter_context(
            psycopg.connect(site.url, autocommit=True, row_factory=psycopg.rows.dict_row)
        )
        site.sql("update orders set rank = 7")
        assert answers(cache) == [site.sql(sql) for _, sql in READS]
    site.check_every_read_hits(cache)
