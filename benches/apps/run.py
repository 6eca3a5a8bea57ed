"""Measures whole applications with walcache, with other caches and with none. `make bench-apps` runs it.

Each contender has a copy of the application and of its database, and all are sent the same requests, one at a time.
They take turns, so that a machine's changes of pace touch all alike. The phases follow each other on the same copies.
"""

import argparse
import difflib
import json
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import chart
from application import Application, Dice, Request
from contender import UNCACHED, WATCHED, Contender
from forum import Forum
from oltp import Oltp
from relay import delay_for
from report import Result, summarize, table
from shop import Shop
from template import Template
from tracker import Tracker

APPLICATIONS = {"oscar": Shop(), "redmine": Tracker(), "drizzle": Forum(), "sysbench": Oltp()}
CONTENDERS = ["reader", "proxy", "cachalot", "pgpool"]
TURN = 10


class Phase(NamedTuple):
    writes_in_100: int
    length: float
    """As a multiple of `--requests`."""
    round_trip: float = 0
    with_sql: bool = False


# Plain SQL comes last, since a cache that misses it stays wrong.
PHASES = {
    "0": Phase(0, 0.25),
    "1": Phase(1, 0.5),
    "5": Phase(5, 1),
    "20": Phase(20, 0.25),
    "5-far": Phase(5, 0.3, round_trip=0.001),
    "20-sql": Phase(20, 0.15, round_trip=0.001, with_sql=True),
}


def together(contenders: list[Contender], work: Callable[[Contender], object]) -> None:
    """For what is not timed."""
    with ThreadPoolExecutor(len(contenders)) as threads:
        list(threads.map(work, contenders))


def measure(
    application: Application, contenders: list[Contender], phase: str, requests: list[Request]
) -> Iterator[Result]:
    repeats = contenders[-1].repeats
    seconds: dict[str, list[float]] = defaultdict(list)
    cpu: dict[str, Counter[str]] = defaultdict(Counter)
    differing: Counter[str] = Counter()
    together(contenders, Contender.reset_counts)
    began = {contender.name: contender.cpu() for contender in contenders}
    turn = TURN * application.pace
    for number, start in enumerate(range(0, len(requests), turn)):
        batch, pages = requests[start : start + turn], {}
        for contender in contenders if number % 2 else reversed(contenders):
            before = contender.cpu()
            answers = [contender.ask(request) for request in batch]
            cpu[contender.name] += contender.cpu() - before
            seconds[contender.name] += [taken for taken, _ in answers]
            pages[contender.name] = [re.sub(application.varying, "", page) for _, page in answers]
        for name, theirs in pages.items():
            for request, page, right in zip(batch, theirs, pages[UNCACHED], strict=True):
                differing[name] += page != right
                if page != right and name not in ("cachalot", "pgpool"):
                    lines = difflib.unified_diff(right.splitlines(), page.splitlines(), UNCACHED, name, n=0)
                    print(f"{request.path} differs:", *list(lines)[:12], sep="\n", file=sys.stderr)
    whole = {contender.name: contender.cpu() - began[contender.name] for contender in contenders}
    if differing[WATCHED]:
        print(f"{differing[WATCHED]} pages differed between two copies with no cache.", file=sys.stderr)
    reads = {each.name: each.reads() for each in contenders}
    if reads[WATCHED] != repeats.reads:
        print(f"Postgres counted {reads[WATCHED]} reads, and the relay {repeats.reads}.", file=sys.stderr)
    for name in [contender.name for contender in contenders[:-1]]:
        yield Result(
            application=application.title,
            phase=phase,
            contender=name,
            requests=len(requests),
            writes=sum(request.is_write for request in requests),
            reads=reads[name],
            spared=1 - reads[name] / reads[UNCACHED],
            limit=repeats.unchanged / repeats.reads,
            cpu_ms={part: micros / 1000 / len(requests) for part, micros in whole[name].items()},
            cpu_ms_in_turns={part: micros / 1000 / len(requests) for part, micros in cpu[name].items()},
            postgres_share=whole[name]["postgres"] / whole[UNCACHED]["postgres"],
            postgres_floor=1 - repeats.unchanged_cpu / whole[WATCHED]["postgres"],
            differing=differing[name],
            **summarize([request.kind for request in requests], seconds[name], seconds[UNCACHED]),
        )


def explain(contender: Contender, limit: int) -> None:
    print(f"\n### {contender.name}: Postgres's statements in this phase, by milliseconds")
    for text, calls, milliseconds, _ in contender.statements()[:limit]:
        without_columns = re.sub(r"(?<=^.{40}).*?(?= FROM )", "…", " ".join(text.split()))
        print(f"{milliseconds:8.0f} ms {calls:6} calls  {without_columns[:300]}")
    if contender.config:
        print(f"\n### {contender.name}: walcache top\n{contender.walcache('top', '--limit', str(limit))}", flush=True)


def run(application: Application, options: argparse.Namespace) -> Iterator[Result]:
    template, dice = Template(application), Dice(options.seed, options.skew)
    names = [UNCACHED, *(name for name in application.contenders if name in options.contenders), WATCHED]
    with ExitStack() as stack:
        contenders = [stack.enter_context(Contender(name, application, template)) for name in names]
        together(contenders, Contender.start_servers)
        if options.top:
            print(next((contender.config for contender in contenders if contender.config), ""))

        def start(round_trip: float, warm_up: float) -> None:
            requests = application.requests(dice, round(warm_up * application.pace), 5)
            delay = delay_for(round_trip) if round_trip else 0
            together(contenders, lambda contender: contender.connect(delay))
            together(contenders, lambda contender: [contender.ask(request)[0] for request in requests])

        round_trip = None
        for name, phase in PHASES.items():
            if name not in options.phases:
                continue
            if phase.round_trip != round_trip:
                start(phase.round_trip, options.warm_up if round_trip is None else options.warm_up / 3)
                round_trip = phase.round_trip
            count = round(options.requests * phase.length * application.pace)
            requests = application.requests(dice, count, phase.writes_in_100, phase.with_sql)
            print(f"{time.strftime('%X')} {application.title}: phase {name}, {len(requests)} requests.", flush=True)
            yield from measure(application, contenders, name, requests)
            for contender in contenders[:-1] if options.top else []:
                explain(contender, options.top)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--apps", nargs="+", choices=APPLICATIONS, default=list(APPLICATIONS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    phases = "writes in 100 requests; far is 1 ms from Postgres and Redis, and sql is far with some writes in plain SQL"
    parser.add_argument("--phases", nargs="+", choices=PHASES, default=list(PHASES), help=phases)
    parser.add_argument("--requests", type=int, default=200, help="in phase 5; quick applications get a multiple")
    parser.add_argument("--warm-up", type=int, default=300, help="requests before the first phase, likewise")
    parser.add_argument("--skew", type=float, default=1.2, help="the exponent of Zipf's law")
    parser.add_argument("--seed", type=int, default=1, help="of the requests")
    parser.add_argument("--top", type=int, default=0, help="show the configuration, and this many costly statements")
    parser.add_argument("--json", type=Path, help="write the results into this file")
    parser.add_argument("--chart", type=Path, help="draw phase 5 into this SVG file")
    options = parser.parse_args()
    results: list[Result] = []
    for name in options.apps:
        first = len(results)
        for result in run(APPLICATIONS[name], options):
            results.append(result)
            if options.json:
                options.json.write_text(json.dumps(list(map(asdict, results)), indent=1))
        print(f"\n{table(results[first:])}\n", flush=True)
    if options.chart:
        options.chart.write_text(chart.draw([result for result in results if result.phase == "5"]))
    if any(result.differing for result in results if result.contender in ("reader", "proxy")):
        raise SystemExit("Pages from walcache differed from the uncached ones.")


if __name__ == "__main__":
    main()
