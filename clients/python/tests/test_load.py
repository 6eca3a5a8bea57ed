"""The reader makes no bad moment worse. These count connections, statements and bytes."""

import asyncio
import gc
import logging
import socket
import socketserver
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psycopg
import pytest
from psycopg_pool import PoolTimeout
from sandbox import Redis, until
from support import Site, routes, until_hit, until_sent

import walcache
from walcache._io import MAX_REDIS_CONNECTIONS
from walcache._redis import SLOW_FOR_SECONDS

SUM = "select sum(v) from items where id > %s"


@pytest.fixture(scope="module")
def busy(postgres):
    with ExitStack() as stack:
        site = Site(postgres, stack.enter_context(Redis()), stack, "busy")
        site.sql("""
            create table items (id int primary key, v int);
            insert into items select i, i from generate_series(1, 3000) i;
            create table wide (id int primary key, v text); insert into wide values (1, repeat('x', 9000))""")
        site.start('max_row_size = "4KB"\n[tables.items]\n[tables.wide]')
        yield site


@pytest.fixture
def site(busy, stack):
    busy.stack = stack
    return busy


@contextmanager
def locked(site):
    with psycopg.connect(site.url) as holder:
        holder.execute("lock items")
        yield


def test_callers_past_the_pools_size_get_an_error_and_no_connection(site, monkeypatch):
    cache, opened, connect = site.cache(pool_size=2), [], psycopg.Connection.connect
    until_hit(cache, lambda: cache.query(SUM, [0]))
    pool = cache._engine.pool._pool
    pool.resize(2, pool.max_size)
    pool.wait()
    pool.timeout = 1
    with ThreadPoolExecutor(30) as workers, locked(site):
        monkeypatch.setattr(psycopg.Connection, "connect", lambda *a, **k: opened.append(1) or connect(*a, **k))
        reads = [workers.submit(cache.query, SUM, [-n]) for n in range(1, 31)]
        until(lambda: sum(read.done() for read in reads) == 28)
    errors = [read.exception() for read in reads if read.exception()]
    assert len(errors) == 28
    assert all(type(error) is PoolTimeout and "all 2 of the pool's connections" in str(error) for error in errors)
    assert not opened


def test_connections_to_redis_are_capped(site):
    cache = site.cache(local=0)
    until_hit(cache, lambda: cache.table("items").get(1))
    before = site.redis.client.info("stats")["total_connections_received"]
    with ThreadPoolExecutor(100) as workers:
        with site.redis.frozen():
            reads = [workers.submit(cache.table("items").get, 1) for _ in range(100)]
            until(lambda: all(read.running() for read in reads))
        assert all(read.result() == {"id": 1, "v": 1} for read in reads)
    assert site.redis.client.info("stats")["total_connections_received"] - before <= MAX_REDIS_CONNECTIONS


def test_concurrent_misses_send_one_statement(site):
    cache = site.cache(site.logged_url)
    until_hit(cache, lambda: cache.query(SUM, [0]))
    until_hit(cache, lambda: cache.table("items").get(1))
    with ThreadPoolExecutor(200) as workers, site.statements() as count:
        with locked(site):
            reads = [workers.submit(cache.query, SUM, [2990]) for _ in range(200)]
            until(lambda: all(read.running() for read in reads))
        assert all(read.result() == [{"sum": 29955}] for read in reads)
        assert count("sum(v)") == 1
        # Only a miss that is younger than this is shared.
        cache._engine.database.manifest.lifetime, flights = 60, cache._engine.database.flights._running
        with locked(site):
            reads = [workers.submit(cache.table("items").get, 77) for _ in range(50)]
            until(lambda: [len(flight.ended._waiters) for flight in flights.copy().values()] == [49])
        assert len({id(read.result()) for read in reads if read.result() == {"id": 77, "v": 77}}) == 50
        assert count("OPERATOR(") == 1


def test_an_async_cache_starts_cold_under_thousands_of_tasks(site, monkeypatch):
    monkeypatch.setattr("walcache._query.PLAN_POLLS", 3000)

    async def main():
        async with walcache.AsyncCache(site.logged_url, site.redis.url, name=site.name, redis_timeout=30) as cache:
            rows = [cache.table("items").get(1 + n % 100) for n in range(1500)]
            return await asyncio.gather(*rows, *(cache.query("select min(v) from items") for _ in range(1500)))

    with site.statements() as count:
        assert (
            asyncio.run(main()) == [{"id": 1 + n % 100, "v": 1 + n % 100} for n in range(1500)] + [[{"min": 1}]] * 1500
        )
        assert count("min(v)") <= 5


def test_a_miss_is_one_statement_and_a_crawler_soon_costs_nothing_more(site):
    cache, sql = site.cache(site.logged_url, pool_size=1), "select v from items where v = %s"
    until_hit(cache, lambda: cache.query(sql, [0]))
    until_hit(cache, lambda: cache.table("items").get(1))
    until_sent(cache)
    with site.statements() as count, site.wants() as heard:
        for key in range(1001, 1301):
            assert cache.query(sql, [key]) == [{"v": key}]
            assert cache.table("items").get(key)["v"] == key
        until_sent(cache)
        assert count() == 600
        assert len([want for want in heard() if "keys" in want]) < 100
    assert cache.stats()["fallbacks"]["backed_off"] > 200
    assert until_hit(cache, lambda: cache.query(sql, [2000])) == [{"v": 2000}]


def test_a_few_hits_do_not_pay_for_a_crawlers_wants(site):
    cache = site.cache(local=0)
    until_hit(cache, lambda: cache.table("items").get(1))
    with site.wants() as heard:
        for key in range(2001, 2401):
            cache.table("items").get(key if key % 20 else 1)
        until_sent(cache)
        assert 60 <= len([want for want in heard() if "keys" in want]) <= 85


def test_a_row_that_cannot_be_cached_is_wanted_less_and_less(site):
    cache = site.cache()
    with site.wants() as heard:
        for _ in range(300):
            cache.table("wide").get(1)
        until_sent(cache)
        assert 1 <= len([want for want in heard() if "keys" in want]) <= 10


def test_no_read_waits_for_a_redis_that_takes_no_writes(site, caplog):
    client = site.redis.client
    client.execute_command("ACL SETUSER reader on >pw ~* &* +@all")
    cache = site.cache(redis=site.redis.url.replace("//", "//reader:pw@"))
    redis = cache._engine.database.redis
    until_hit(cache, lambda: cache.query(SUM, [0]))
    client.execute_command("CLIENT PAUSE", 30_000, "WRITE")
    try:
        with caplog.at_level(logging.WARNING, "walcache"):
            for key in range(1, 4):
                assert routes(cache, lambda key=key: cache.query(SUM, [key]))[1] == {"misses"}
                assert redis._is_writing
                # Nor does a write that fails cost a hit.
                until(lambda: client.client_kill_filter(user="reader") >= 0 and not redis._is_writing)
        assert routes(cache, lambda: cache.query(SUM, [0]))[1] == {"hits"}
    finally:
        client.execute_command("CLIENT UNPAUSE")
    assert not caplog.text


class Slow(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.redis_port)) as redis, suppress(OSError):
            while data := self.request.recv(1 << 16):
                time.sleep(self.server.delay)
                redis.sendall(data)
                self.request.sendall(redis.recv(1 << 16))


def test_a_redis_that_is_slower_than_postgres_is_left_out_until_it_is_quick(site, stack, caplog, monkeypatch):
    relay = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Slow))
    relay.redis_port, relay.delay, relay.daemon_threads = site.redis.port, 0, True
    threading.Thread(target=relay.serve_forever, args=[0.01]).start()
    stack.callback(relay.shutdown)
    cache = site.cache(redis=f"redis://127.0.0.1:{relay.server_address[1]}", local=0)
    until_hit(cache, lambda: cache.table("items").get(1))
    relay.delay = 0.4
    monkeypatch.setattr("walcache._redis.SLOW_FOR_SECONDS", SLOW_FOR_SECONDS)
    with caplog.at_level(logging.WARNING, "walcache"):
        counted = [routes(cache, lambda: cache.table("items").get(1))[1] for _ in range(12)]
    assert counted[8:] == [{"redis_down"}] * 4
    assert caplog.text.count("more slowly than Postgres") == 1
    relay.delay = 0
    until_hit(cache, lambda: cache.table("items").get(1))


def test_memory_stays_level_under_ever_new_texts_and_values(site, monkeypatch):
    for name, limit in ("_plans.MAX_BYTES", 50_000), ("_backoff._RECENT", 20), ("_wants._MAX_COUNTED", 20):
        monkeypatch.setattr(f"walcache.{name}", limit)
    monkeypatch.setattr("walcache._wants.COUNTS_SECONDS", 3600)
    cache, sizes = site.cache(local=20_000), []
    until_hit(cache, lambda: cache.query(SUM, [0]))
    with site.daemon.frozen():
        tracemalloc.start()
        for turn in range(2):
            for number in range(turn * 80, turn * 80 + 80):
                cache.query(f"select v as name{number} from items where id = 1")
                cache.query(SUM, [2700 + number])
                cache.query(SUM, [0])
            until_sent(cache)
            walcache._statement._remembered.cache_clear()
            gc.collect()
            ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/src/walcache/*")])
            sizes.append(sum(trace.size for trace in ours.traces))
        tracemalloc.stop()
    # Keeping each text, or each entry, would take 1 kB.
    assert sizes[1] - sizes[0] < 80 * 250
