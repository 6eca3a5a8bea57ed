"""Measures the example shop with walcache, with django-cacheops and with no cache. `make bench-python` runs it.

Each contender has a process of its own, since two of them patch Django. They take turns in short rounds, so that
a machine's changes of pace touch all alike.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.metadata import version
from typing import Any

import contender
import page
import psycopg
from sandbox import Daemon, Postgres, Redis

CONTENDERS = ["no cache", "cacheops", "walcache", "walcache, stale"]
Ask = Callable[..., Any]


def timings(ask: Ask, rounds: int, reads: Mapping[str, tuple[str, str]]) -> dict[str, list[float]]:
    """For each label's contender and read, the median microseconds of a call in each round."""
    for name, read in reads.values():
        ask(name, contender.warm, read)
    results: dict[str, list[float]] = {label: [] for label in reads}
    for _ in range(rounds):
        for label, (name, read) in reads.items():
            results[label].append(ask(name, contender.time_calls, read))
    return results


def compare(
    ask: Ask, rounds: int, title: str, reads: Mapping[str, tuple[str, str]], *ratios: tuple[str, str, str]
) -> None:
    results = timings(ask, rounds, reads)
    medians = {label: statistics.median(micros) for label, micros in results.items()}
    print(f"\n{title}")
    for label, micros in medians.items():
        print(f"  {label:<44}{micros:9.1f} µs")
    for above, below, target in ratios:
        ratio = statistics.median(a / b for a, b in zip(results[above], results[below], strict=True))
        print(f"  {f'{above} / {below}':<44}{ratio:9.2f}    {target}")


def latency(ask: Ask, rounds: int) -> None:
    for title, read, target in [
        ("Product.objects.get(pk=...)", "get", "target: at most 0.7"),
        ("A related list of 20", "list", "target: at most 1"),
        ("A count, with a join", "count", ""),
        ("The five pages, each once", "pages", ""),
    ]:
        ratios = ("walcache", "cacheops", target), ("walcache", "no cache", "")
        compare(ask, rounds, title, {name: (name, read) for name in CONTENDERS}, *ratios)
    reads = {"no cache": ("no cache", "get"), "outside cached()": ("walcache", "get outside")}
    compare(ask, rounds, "A read outside cached()", reads, ("outside cached()", "no cache", "target: at most 1.05"))
    for title, read in (
        ("A read of a table that is not cached", "unmanaged"),
        ("A read that names the clock", "volatile"),
    ):
        reads = {name: (name, read) for name in ("no cache", "walcache")}
        compare(ask, rounds, title, reads, ("walcache", "no cache", "target: at most 1.05"))
    for read, target in ("row", "target: at least 10"), ("rows", ""), ("query", ""):
        reads = {place: ("walcache", f"{read} {place}") for place in ("Redis", "in the process")}
        compare(ask, rounds, f"walcache.Cache: {read}", reads, ("Redis", "in the process", target))


def pages(ask: Ask, postgres_url: str) -> None:
    print("\nIn 20 warm loads of the five pages: statements (target: at most a tenth), and walcache's questions")
    for name in CONTENDERS:
        statements, questions = ask(name, contender.count_statements, 20)
        print(f"  {name:<44}{statements:9}{questions:9}")
    stale = dict.fromkeys(CONTENDERS[1:], 0)
    with psycopg.connect(postgres_url, autocommit=True) as script:
        for price, name in enumerate([*stale] * 20, start=1000):
            script.execute("update shop_product set price = %s", [price])
            stale[name] += ask(name, contender.count_stale_pages, f"{price}.00")
    print("\nStale pages, of 80 that were loaded at once after a script had changed every price")
    for name, count in stale.items():
        print(f"  {name:<44}{count:9}")


@contextmanager
def writing(postgres_url: str, per_second: int) -> Iterator[None]:
    def write() -> None:
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            began = time.monotonic()
            for commits in itertools.count(1):
                if done.wait(began + commits / per_second - time.monotonic()):
                    break
                connection.execute("update shop_product set price = price + 0.01 where id = %s", [commits % 25 * 3 + 3])
        print(f"  (the writer made {commits / (time.monotonic() - began):.0f} commits a second)")

    done, writer = threading.Event(), threading.Thread(target=write)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def exact_page(ask: Ask, rounds: int, postgres_url: str) -> None:
    names = [name for name in CONTENDERS if name != "cacheops"]
    for per_second, keeps_connection in itertools.product([0, 200], [True, False]):
        print(f"\nA page of 20 queries, {'with' if keeps_connection else 'without'} CONN_MAX_AGE, ", end="")
        print(f"under {per_second} commits a second to other rows")
        with writing(postgres_url, per_second) if per_second else nullcontext():
            loads: dict[str, list[tuple[float, float, int]]] = {name: [] for name in names}
            for name in names:
                ask(name, page.warm)
            for _, name in itertools.product(range(rounds // 2), names):
                loads[name] += ask(name, page.measure, keeps_connection, 0.1)
            sent = {name: ask(name, page.questions, keeps_connection) for name in names}
        spent = {name: statistics.median(load[1] for load in loads[name]) for name in names}
        rates = {name: statistics.mean(load[2] for load in loads[name]) / page.QUERIES for name in names}
        for name in names:
            whole = statistics.median(load[0] for load in loads[name])
            print(f"  {name:<18}{sent[name]:3.0f} statements,{rates[name]:7.1%} hits,", end="")
            print(f"{spent[name] * 1e3:6.2f} ms in the database, of{whole * 1e3:6.2f} ms")
        ratios = spent["walcache"] / spent["no cache"], rates["walcache"] / rates["walcache, stale"]
        print(f"  database time / no cache's {ratios[0]:6.2f}    target: at most 0.33")
        print(f"  hit rate / ALLOW_STALE's   {ratios[1]:6.2f}    target: at least 0.9")


def hit_rates(ask: Ask, postgres_url: str, redis_url: str, ttl: int) -> None:
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("create table skewed as select i as id, 0 as n from generate_series(0, 9999) i")
        connection.execute("alter table skewed add primary key (id)")
    print(f"\nHit rate of skewed reads of 10,000 rows with 1% writes, over five TTLs of {ttl} s (target: no lower)")
    with Daemon(postgres_url, redis_url, f'name = "skewed"\n[tables.skewed]\nttl = {ttl}\n'):
        for name, rate in ask("walcache", contender.skewed_hit_rates, ttl).items():
            print(f"  {name:<44}{rate:9.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="turns that each contender takes at each read")
    parser.add_argument("--ttl", type=int, default=3, help="seconds, for the hit rate")
    parser.add_argument("--only", choices=["latency", "pages", "exact", "hit-rate"])
    options = parser.parse_args()
    print(", ".join(f"{name} {version(name)}" for name in ("django", "django-cacheops", "psycopg", "redis")))
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        os.environ.update(DATABASE_URL=postgres.url(), REDIS_URL=redis.url)
        spawn = multiprocessing.get_context("spawn")
        workers = {n: stack.enter_context(ProcessPoolExecutor(1, spawn, contender.start, (n,))) for n in CONTENDERS}

        def ask(name: str, function: Callable[..., Any], *args: object) -> Any:
            return workers[name].submit(function, *args).result()

        stack.enter_context(Daemon(postgres.url(), redis.url, ask("walcache", contender.set_up)))
        if options.only in (None, "latency"):
            latency(ask, options.rounds)
        if options.only in (None, "pages"):
            pages(ask, postgres.url())
        if options.only in (None, "exact"):
            exact_page(ask, options.rounds, postgres.url())
        if options.only in (None, "hit-rate"):
            hit_rates(ask, postgres.url(), redis.url, options.ttl)


if __name__ == "__main__":
    main()
