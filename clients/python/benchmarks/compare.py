"""Measures the example shop with walcache, with django-cacheops and with no cache. `make bench-python` runs it.

Each contender has a process of its own, since two of them patch Django. They take turns in short rounds, so that
a machine's changes of pace touch all alike.
"""

import argparse
import multiprocessing
import os
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import chart
import contender
import psycopg
from sandbox import Daemon, Postgres, Redis

CONTENDERS = ["no cache", "cacheops", "walcache", "walcache, local"]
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
) -> dict[str, float]:
    results = timings(ask, rounds, reads)
    medians = {label: statistics.median(micros) for label, micros in results.items()}
    print(f"\n{title}")
    for label, micros in medians.items():
        print(f"  {label:<44}{micros:9.1f} µs")
    for above, below, target in ratios:
        ratio = statistics.median(a / b for a, b in zip(results[above], results[below], strict=True))
        print(f"  {f'{above} / {below}':<44}{ratio:9.2f}    {target}")
    return medians


def latency(ask: Ask, rounds: int, chart_file: Path | None) -> None:
    panels = {}
    for title, read, target in [
        ("Product.objects.get(pk=...)", "get", "target: at most 0.7"),
        ("A related list of 20", "list", "target: at most 1"),
        ("A count, with a join", "count", ""),
        ("The five pages, each once", "pages", ""),
    ]:
        ratios = ("walcache", "cacheops", target), ("walcache", "walcache, local", "")
        panels[title] = compare(ask, rounds, title, {name: (name, read) for name in CONTENDERS}, *ratios)
    if chart_file:
        chart_file.write_text(chart.draw(panels))
    reads = {"no cache": ("no cache", "get"), "outside cached()": ("walcache", "get outside")}
    compare(ask, rounds, "A read outside cached()", reads, ("outside cached()", "no cache", "target: at most 1.05"))
    for title, read in (
        ("A read of a table that is not cached", "unmanaged"),
        ("A read that names the clock", "volatile"),
    ):
        reads = {name: (name, read) for name in ("no cache", "walcache")}
        compare(ask, rounds, title, reads, ("walcache", "no cache", "target: at most 1.05"))
    for read, target in ("row", "target: at least 10"), ("rows", ""), ("query", ""):
        reads = {"Redis": ("walcache", f"reader {read}"), "in the process": ("walcache, local", f"reader {read}")}
        compare(ask, rounds, f"walcache.Cache: {read}", reads, ("Redis", "in the process", target))


def pages(ask: Ask, postgres_url: str) -> None:
    print("\nStatements that reach Postgres for 20 loads of the five pages, warm (target: at most a tenth)")
    for name in CONTENDERS[:3]:
        print(f"  {name:<44}{ask(name, contender.count_statements, 20):9}")
    stale = dict.fromkeys(CONTENDERS[1:], 0)
    with psycopg.connect(postgres_url, autocommit=True) as script:
        for price, name in enumerate([*stale] * 20, start=1000):
            script.execute("update shop_product set price = %s", [price])
            stale[name] += ask(name, contender.count_stale_pages, f"{price}.00")
    print("\nStale pages, of 80 that were loaded at once after a script had changed every price")
    for name, count in stale.items():
        print(f"  {name:<44}{count:9}")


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
    parser.add_argument("--rounds", type=int, default=25, help="turns that each contender takes at each read")
    parser.add_argument("--ttl", type=int, default=4, help="seconds, for the hit rate")
    parser.add_argument("--only", choices=["latency", "pages", "hit-rate"])
    parser.add_argument("--chart", type=Path, help="draw the first four measures into this SVG file")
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
            latency(ask, options.rounds, options.chart)
        if options.only in (None, "pages"):
            pages(ask, postgres.url())
        if options.only in (None, "hit-rate"):
            hit_rates(ask, postgres.url(), redis.url, options.ttl)


if __name__ == "__main__":
    main()
