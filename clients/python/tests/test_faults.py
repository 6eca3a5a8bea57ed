"""A fault costs hit rate, never correctness."""

import logging
import os
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sandbox import Postgres, Redis, free_port, until
from support import READS, Site, routes, until_hit, until_sent

import walcache
from walcache._plans import Plans


def answers(cache):
    return [read(cache) for read, _ in READS]


def truth(site):
    return [site.sql(sql) for _, sql in READS]


@pytest.mark.parametrize("local", [0, 1 << 20])
def test_tokens_and_the_bound_hold_while_the_daemon_hangs(site, local):
    cache = site.with_orders(bound="2s").cache(local=local)
    site.check_every_read_hits(cache)
    with site.daemon.frozen():
        site.sql("update orders set rank = -rank")
        assert answers(cache.after(cache.token())) == truth(site)
        until(lambda: not site.redis.client.exists(f"{site.name}:~fresh:orders"))
        assert routes(cache, lambda: answers(cache)) == (truth(site), {"not_fresh"})
    site.check_every_read_hits(cache.after(cache.token()))


def test_damaged_or_foreign_bytes_are_a_miss(site):
    class Explosive:
        def __reduce__(self):
            return pytest.fail, ("it was unpickled",)

    cache, client, rng = site.with_orders().cache(local=0), site.redis.client, random.Random(5)
    site.check_every_read_hits(cache)
    expected = truth(site)
    with site.daemon.frozen():
        stored = {key: client.get(key) for key in client.scan_iter(f"{site.name}:*", _type="string")}
        stored = {key: value for key, value in stored.items() if value is not None}
        kinds = {key.split(b":")[1].decode() for key in stored}
        assert kinds >= {"orders", "~fresh", "~position", "~hint", "~plan", "~query"}
        for key, value in stored.items():
            junk = [b"", b"null", b"{}", b"[" * 100_000, b"\xff", pickle.dumps(Explosive()), rng.randbytes(40)]
            junk += [value[: len(value) // 2], value.replace(b":", b':"x","y":'), value.replace(b":", b':[1],"y":')]
            junk += [value[:-1] + bytes([value[-1] ^ 1])]
            for bad in junk:
                until_sent(cache)
                client.set(key, bad)
                cache._engine.database.plans = Plans()
                assert answers(cache) == expected, (key, bad)
            client.pipeline().delete(key).rpush(key, value).execute()
            assert answers(cache) == expected, key
            client.set(key, value)


def test_a_copy_of_the_database_gets_its_own_rows(postgres, redis_server, stack):
    site = Site(postgres, redis_server, stack, "original")
    cache = site.with_orders().cache()
    site.check_every_read_hits(cache)
    site.daemon.stop()
    cache.close()
    site.connection.close()
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("create database copy template original")
    copy = site.cache(postgres.url("copy"))
    assert routes(copy, lambda: answers(copy))[1] == {"not_fresh"}


def test_reads_go_on_without_redis_and_hit_when_it_is_back(postgres, stack):
    site = Site(postgres, stack.enter_context(Redis()), stack).with_orders()
    cache = site.cache(redis_timeout=0.5, local=0)
    site.check_every_read_hits(cache)
    with site.redis.frozen():
        assert routes(cache, lambda: answers(cache)) == (truth(site), {"redis_down"})
        site.redis.stop()
    site.sql("update orders set rank = 7")
    assert routes(cache, lambda: answers(cache)) == (truth(site), {"redis_down"})
    site.redis.start()
    site.check_every_read_hits(cache)


def test_no_read_waits_for_redis_after_one_failure(site, stack):
    with Redis() as hung, hung.frozen():
        cache = site.with_orders().cache(redis=hung.url, redis_timeout=1)
        with ThreadPoolExecutor(1) as worker:
            # With a wait for each, they would take ten minutes.
            reads = worker.submit(lambda: [cache.table("orders").get(1) for _ in range(600)])
            try:
                assert len(reads.result(60)) == cache.stats()["fallbacks"]["redis_down"] == 600
            finally:
                cache.close()


def test_hits_need_no_postgres_and_misses_recover_with_it(redis_server, stack):
    site = Site(stack.enter_context(Postgres()), redis_server, stack).with_orders()
    cache = site.cache()
    site.check_every_read_hits(cache)
    expected = truth(site)
    with site.daemon.frozen():
        site.postgres.stop()
        assert routes(cache, lambda: answers(cache)) == (expected, {"hits"})
        site.postgres.start()
        assert cache.query("select 1 as one") == [{"one": 1}]


def test_constructing_connects_to_nothing_and_errors_are_the_drivers(postgres, monkeypatch):
    monkeypatch.setattr("walcache._postgres._WAIT_SECONDS", 0.2)
    with walcache.Cache(postgres.url("missing"), f"redis://127.0.0.1:{free_port()}") as cache:
        table = cache.table("t")

        def names_the_cause():
            with pytest.raises(psycopg.OperationalError) as raised:
                table.get(1)
            return '"missing" does not exist' in str(raised.value)

        until(names_the_cause)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forks_share_a_cache(site):
    cache = site.with_orders().cache(local=1 << 20, pool_size=2)
    expected = truth(site)

    def read_often(_=None):
        return all(answers(cache) == expected and cache.query("select 1 as n") == [{"n": 1}] for _ in range(20))

    with ThreadPoolExecutor(4) as workers:
        results = workers.map(read_often, range(4))
        until(lambda: cache.stats()["hits"])
        if (child := os.fork()) == 0:
            try:
                os._exit(0 if read_often() and cache.stats()["hits"] else 1)
            finally:
                os._exit(2)
        assert all(results)
    assert until(lambda: (ended := os.waitpid(child, os.WNOHANG))[0] and ended)[1] == 0
    assert read_often()


def test_the_log_says_why_and_shows_no_value(site, caplog):
    cache = site.with_orders().cache()
    with caplog.at_level(logging.DEBUG, "walcache"):
        cache.table("orders").get_by("number", "private")
        until(lambda: cache.query("select now(), 'private' from orders") and "volatile" in caplog.text)
    assert "read from Postgres as cold: orders" in caplog.text
    assert re.search(r"as volatile \(.*now.*\): select now\(\), '' from orders", caplog.text)
    assert "private" not in caplog.text


def test_the_log_shows_no_value_of_a_read_set_that_was_cancelled(site, caplog):
    cache, sql = site.with_orders().cache(), "select rank from orders where customer = %s"
    waits = "wait_event_type = 'Lock' and query ~ 'read_set'"
    site.sql(f"alter function {site.name}.read_set set lock_timeout = 0")
    site.settle()
    until_hit(cache, lambda: cache.query(sql, [1]))
    with site.daemon.frozen(), ThreadPoolExecutor(1) as worker, psycopg.connect(site.url) as holder:
        holder.execute("lock orders")
        read = worker.submit(cache.query, sql, [987654321])
        until(lambda: site.sql(f"select pg_cancel_backend(pid) from pg_stat_activity where {waits}"))
        until(lambda: "canceling statement" in caplog.text)
    assert read.result() == []
    assert "987654321" not in caplog.text
