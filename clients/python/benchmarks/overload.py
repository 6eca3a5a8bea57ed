"""What each reader and the proxy cost Postgres and their own process at a bad moment, beside the same with no cache."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import psycopg
import sandbox
from sandbox import Proxy

ROWS = 400_000
ITEMS = f"""
    create table items as select id, id as shelf, id as v from generate_series(1, {ROWS}) id;
    alter table items add primary key (id); create index on items (shelf); analyze items
"""
CALLERS, OVERLOAD, SLOW_SECONDS = 100, 10, 0.2
PHASES = ["cold", "steady", "flushed", "slowed", "killed"]
CRAWLS = {"Python": "row list statement", "Django": "row statement", "Node": "row list statement", "Proxy": "statement"}
MEMORY_MIX = ["known_row"] * 9 + ["known_statement"] * 9 + ["row", "statement"]
PYTHON = [sys.executable, str(Path(__file__).with_name("overload_reader.py"))]
NODE = ["node", "--expose-gc", str(sandbox.ROOT / "clients/node/bench/overload-reader.mjs")]


class Postgres(sandbox.Postgres):
    def start(self) -> None:
        self.command += [f"--max_connections={CALLERS * 3}", "--jit=off", "--max_parallel_workers_per_gather=0"]
        super().start()
        self.admin = psycopg.connect(self.url(), autocommit=True)
        for sql in ITEMS, "vacuum freeze", "checkpoint":
            self.admin.execute(sql)

    def cpu_seconds(self) -> float:
        """Of all its processes, also those that have ended, so the daemon's probes and decoding count."""
        server = psutil.Process(self.process.pid)
        total = sum(server.cpu_times()[:4])
        for child in server.children():
            with suppress(psutil.NoSuchProcess):
                total += sum(child.cpu_times()[:2])
        return float(total)

    def connections(self) -> int:
        return int(next(self.admin.execute("select count(client_port) - 1 from pg_stat_activity"))[0])


class Reader:
    """A process that reads on command, and fails at a wrong answer."""

    def __init__(self, command: list[str], options: dict[str, object], postgres: Postgres, proxy: Proxy | None) -> None:
        self.postgres, self._proxy, pipe = postgres, proxy, subprocess.PIPE
        command = [*command, json.dumps(options)]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=sandbox.ENVIRONMENT)

    def do(self, action: str, **arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps([action, arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit("A reader has failed."))

    def resident_mib(self) -> float:
        return int(psutil.Process((self._proxy or self).process.pid).memory_info().rss) / 2**20


class Bench:
    def __init__(self, servers: ExitStack, options: argparse.Namespace) -> None:
        self.options, self._next_key = options, 1000
        # The run with no cache has a Postgres of its own, which no daemon follows.
        self.cached, self.plain = servers.enter_context(Postgres()), servers.enter_context(Postgres())
        self.redis = servers.enter_context(sandbox.Redis())
        self.daemon = servers.enter_context(sandbox.Daemon(self.cached.url(), self.redis.url, "[tables.items]"))

    @contextmanager
    def reader(self, name: str, *, is_cached: bool, local: int = 32 << 20) -> Iterator[Reader]:
        postgres = self.cached if is_cached else self.plain
        port, redis, proxy = postgres.port, self.redis.url if is_cached else None, None
        with ExitStack() as stack:
            if name == "Proxy" and redis:
                proxy = stack.enter_context(Proxy(postgres.url(), redis, f"--proxy-memory={local >> 20}MiB"))
                port, redis = proxy.port, None
            pool = CALLERS if name == "Proxy" else 10
            options = {"name": name, "port": port, "redis": redis, "local": local, "pool": pool, "callers": CALLERS}
            reader = Reader(NODE if name in ("Node", "Proxy") else PYTHON, dict(options), postgres, proxy)
            stack.enter_context(reader.process)
            stack.callback(reader.process.kill)
            yield reader
        # A backend learns that its client has gone only once its statement has ended.
        postgres.admin.execute("select pg_cancel_backend(pid) from pg_stat_activity where query ~ '(?i)^select min'")

    def run(self, reader: Reader, kinds: list[str], count: int, at_once: int = 1) -> None:
        """Each read of a `row`, a `list` or a `statement` has a key that nobody has asked for."""
        first, self._next_key = self._next_key, self._next_key + count
        reader.do("run", kinds=kinds, first=first, count=count, at_once=at_once, rows=ROWS)

    def capacity(self) -> float:
        with self.reader("Node", is_cached=False) as reader:
            reader.do("offer", rate=100, seconds=0.5)
            return float(reader.do("offer", rate=1000, seconds=2)["rate"])

    @contextmanager
    def fault(self, phase: str) -> Iterator[Callable[[], object]]:
        """Gives a pause, to be repeated for as long as the fault lasts."""

        def hold_redis_up() -> None:
            with self.redis.frozen():
                time.sleep(SLOW_SECONDS)
            time.sleep(SLOW_SECONDS / 10)

        if phase in ("cold", "flushed"):
            self.redis.client.flushall()
        if phase == "killed":
            self.redis.stop()
        yield hold_redis_up if phase == "slowed" else lambda: time.sleep(0.1)
        if phase == "killed":
            self.redis.start()

    def overload(self, name: str, rate: float, *, is_cached: bool) -> None:
        seconds, cells, failed, connections, memory = self.options.seconds, [], 0, 0, 0.0
        sandbox.until(self.daemon.is_ready)
        with self.reader(name, is_cached=is_cached) as reader, ThreadPoolExecutor(1) as waiter:
            self.run(reader, ["known_row"], 1)
            for phase in PHASES if is_cached else PHASES[:2]:
                began, cpu = time.monotonic(), reader.postgres.cpu_seconds()
                with self.fault(phase) as pause:
                    offer = waiter.submit(reader.do, "offer", rate=rate, seconds=seconds)
                    while not offer.done():
                        pause()
                        connections = max(connections, reader.postgres.connections())
                        memory = max(memory, reader.resident_mib())
                    cores = (reader.postgres.cpu_seconds() - cpu) / (time.monotonic() - began)
                cells.append(f"{offer.result()['rate']:,.0f}, {cores:.2f}")
                failed += offer.result()["failed"]
        cells += [""] * (len(PHASES) - len(cells))
        row(name if is_cached else f"{name}, no cache", *cells, failed, connections, f"{memory:.0f}")

    def crawl(self, name: str) -> None:
        count = self.options.crawl

        def cost(reader: Reader, kind: str) -> float:
            before = reader.postgres.cpu_seconds()
            self.run(reader, [kind], count)
            return 1e6 * (reader.postgres.cpu_seconds() - before) / int(count)

        sandbox.until(self.daemon.is_ready)
        with self.reader(name, is_cached=True) as ours, self.reader(name, is_cached=False) as plain:
            for kind in CRAWLS[name].split():
                for reader in ours, plain:
                    self.run(reader, [kind], 300)
                # By turns, so that a change in the machine's speed falls on both.
                rounds = [(cost(ours, kind), cost(plain, kind)) for _ in range(self.options.rounds)]
                ratios = [we / they for we, they in rounds]
                we, they = map(statistics.mean, zip(*rounds, strict=True))
                row(name, kind, f"{we:.0f}", f"{they:.0f}", f"{we / they:.2f} ({min(ratios):.2f} to {max(ratios):.2f})")

    def memory(self, name: str) -> tuple[object, ...]:
        def measure() -> str:
            heap = reader.do("collect")
            return f"{reader.resident_mib():.1f}" + (f" ({heap / 2**20:.1f} in use)" if name == "Node" else "")

        deadline, done, step = time.monotonic() + self.options.memory_seconds, 0, 10_000
        with self.reader(name, is_cached=True, local=1 << 20) as reader:
            while not done or (done < self.options.requests and time.monotonic() < deadline):
                self.run(reader, MEMORY_MIX, step, at_once=8 if name in ("Node", "Proxy") else 1)
                if (done := done + step) == step:
                    first = measure()
            return name, first, f"{done:,}", measure()


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(text: str, *columns: str) -> None:
    print(f"\n{text}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=(parts := ["crawler", "overload", "memory"]), choices=parts)
    parser.add_argument("--readers", nargs="+", default=list(CRAWLS), choices=list(CRAWLS))
    parser.add_argument("--seconds", type=float, default=5, help="of each phase of the overload")
    parser.add_argument("--crawl", type=int, default=5000, help="reads in each of a crawler's rounds")
    parser.add_argument("--rounds", type=int, default=3, help="of each crawler")
    parser.add_argument("--requests", type=int, default=1_000_000, help="after which memory is measured")
    parser.add_argument("--memory-seconds", type=float, default=100, help="after which it is measured anyway")
    options = parser.parse_args()
    with ExitStack() as servers:
        bench = Bench(servers, options)
        print(f"Everything shares {os.cpu_count()} cores. With no cache the driver sends its statements unprepared.")
        if "crawler" in options.parts:
            text = "A crawler never asks twice. Postgres's CPU for each read, in µs (target: 1.2 times)."
            heading(text, "Reader", "Read", "Cached", "No cache", "Ratio")
            for name in options.readers:
                bench.crawl(name)
        if "overload" in options.parts:
            rate = OVERLOAD * bench.capacity()
            text = (
                f"{rate:,.0f} reads a second, {OVERLOAD} times what Postgres served, of 50 scans. Those that find "
                f"{CALLERS} under way are turned away. Slowed, Redis answers every {SLOW_SECONDS} s.\n"
                f"For each {options.seconds} s in turn: reads served a second, and the cores that Postgres used."
            )
            heading(text, "Reader", *map(str.title, PHASES), "Errors", "Most connections", "Most MiB")
            for name in options.readers:
                for is_cached in False, True:
                    bench.overload(name, rate, is_cached=is_cached)
        if "memory" in options.parts:
            text = "Resident MiB with a store of 1 MiB, where one read in ten has a new key."
            heading(text, "Reader", "After 10,000 reads", "Reads", "After those")
            with ThreadPoolExecutor() as side_by_side:
                for cells in side_by_side.map(bench.memory, options.readers):
                    row(*cells)


if __name__ == "__main__":
    main()
