import time

from sandbox import until
from support import READS, routes, until_hit

from walcache._freshness import UNCOVERED, Verdict
from walcache._local import Local


def answers(cache):
    return [read(cache) for read, _ in READS]


def commands(site):
    return site.redis.client.info("commandstats")["cmdstat_mget"]["calls"]


def test_an_entry_never_outlives_the_fresh_key_that_vouched_for_it(site, monkeypatch):
    # Then nothing but the key's own expiry can end its youth.
    monkeypatch.setattr("walcache._local.YOUNG_SECONDS", 3600)
    cache = site.with_orders(bound="2s").cache(local=1 << 20)
    site.check_every_read_hits(cache)
    with site.daemon.frozen():
        site.sql("update orders set rank = -rank")
        until(lambda: not site.redis.client.exists(f"{site.name}:~fresh:orders"))
        assert answers(cache) == [site.sql(sql) for _, sql in READS]


def test_entries_are_served_without_redis_until_a_token_or_a_stamp_rules_them_out(site, monkeypatch):
    monkeypatch.setattr("walcache._local.YOUNG_SECONDS", 3600)
    cache = site.with_orders().cache(local=1 << 20)
    site.catch_up("orders")
    site.check_every_read_hits(cache)
    with site.daemon.frozen():
        old, before = answers(cache), commands(site)
        for rows in answers(cache):
            rows[0].clear()
        site.sql("update orders set rank = -rank")
        assert routes(cache, lambda: answers(cache)) == (old, {"hits"})
        assert commands(site) == before
        assert cache.after(site.token()).table("orders").get(1)["rank"] == 1
    site.catch_up("orders")
    cache.table("orders").get(6)
    assert answers(cache) == [site.sql(sql) for _, sql in READS]


def test_a_change_is_seen_once_the_fresh_key_is_no_longer_young(site):
    site.sql("create table t (id int primary key, doc jsonb); insert into t values (1, '[1]')")
    site.start("[tables.t]")
    cache = site.cache(local=1 << 20)
    table = cache.table("t")
    until_hit(cache, lambda: table.get(1))["doc"].append("mine")
    table.get(1)["doc"].append("mine")
    assert table.get(1)["doc"] == [1]
    aged = time.monotonic() + 0.010
    site.sql("update t set doc = '[2]'")
    site.catch_up("t")
    until(lambda: time.monotonic() > aged)
    assert table.get(1)["doc"] == [2]


def test_it_is_bounded_in_bytes_and_goes_by_the_newest_fresh_key():
    local, proof, later = Local(100_000), (("fresh", b"stamps"),), time.monotonic() + 3600
    local.see("fresh", Verdict(None, b"stamps", UNCOVERED), later, 1000)
    for key in range(100):
        local.keep(key, b"row", 10_000, proof)
    local.keep("huge", b"row", 100_000, proof)
    assert [key for key in ["huge", *range(100)] if local.get(key, None)] == list(range(91, 100))
    local.see("fresh", Verdict(None, b"newer", UNCOVERED), later + 2, 1000)
    local.see("fresh", Verdict(None, b"stamps", UNCOVERED), later + 1, 1000)
    assert local.get(99, None) is None
