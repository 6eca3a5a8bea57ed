from sandbox import until
from support import READS, routes, until_hit, until_sent


def answers(cache):
    return [read(cache) for read, _ in READS]


def commands(site):
    return site.redis.client.info("commandstats")["cmdstat_mget"]["calls"]


def test_an_entry_never_outlives_the_fresh_key_that_it_rests_on(site, monkeypatch):
    # Then nothing but the key's own expiry can end its youth.
    monkeypatch.setattr("walcache._fresh_keys.YOUNG_SECONDS", 3600)
    cache = site.with_orders(bound="2s").cache()
    site.check_every_read_hits(cache)
    with site.daemon.frozen():
        site.sql("update orders set rank = -rank")
        until(lambda: not site.redis.client.exists(f"{site.name}:~fresh:orders"))
        assert answers(cache) == [site.sql(sql) for _, sql in READS]


def test_entries_are_served_without_redis_until_a_token_or_a_stamp_rules_them_out(site, monkeypatch):
    monkeypatch.setattr("walcache._fresh_keys.YOUNG_SECONDS", 3600)
    cache = site.with_orders().cache()
    site.catch_up()
    site.check_every_read_hits(cache)
    until_sent(cache)
    with site.daemon.frozen():
        old, before = answers(cache), commands(site)
        for rows in answers(cache):
            rows[0].clear()
        site.sql("update orders set rank = -rank")
        assert routes(cache, lambda: answers(cache)) == (old, {"hits"})
        assert commands(site) == before
        assert cache.after(site.token()).table("orders").get(1)["rank"] == 1
    site.catch_up()
    cache.table("orders").get(6)
    assert answers(cache) == [site.sql(sql) for _, sql in READS]


def test_a_change_is_seen_once_the_fresh_key_is_no_longer_young(site):
    site.sql("create table t (id int primary key, doc jsonb); insert into t values (1, '[1]')")
    site.start("[tables.t]")
    cache = site.cache()
    table = cache.table("t")
    until_hit(cache, lambda: table.get(1))["doc"].append("mine")
    table.get(1)["doc"].append("mine")
    assert table.get(1)["doc"] == [1]
    site.sql("update t set doc = '[2]'")
    site.catch_up()
    assert table.get(1)["doc"] == [2]


def test_it_is_bounded_in_bytes(site):
    site.sql("create table t (id int primary key, v text)")
    site.start("[tables.t]")
    site.sql("insert into t select i, repeat('x', 10000) from generate_series(1, 50) i")
    site.catch_up()
    cache = site.cache(local=100_000)
    until_hit(cache, lambda: cache.table("t").get_many(range(1, 51)))
    for key in range(1, 51):
        until_hit(cache, lambda key=key: cache.query("select v from t where id = %s", [key]))
    assert 5 < len(cache._engine.database.store._values) < 10
