"""Measures the proxy with pgbench, beside Postgres itself, PgBouncer and Pgpool's query cache, in one run."""

import argparse
import os
import re
import resource
import statistics
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psycopg

sys.path.insert(0, str(Path(__file__).parents[1] / "dev"))
import sandbox
from sandbox import Proxy as Proxy

SHOP = """
    create table customers as select id, 'Customer ' || id as name from generate_series(1, 20000) id;
    create table products as select id, 'Product ' || id as name, id % 90 + 1 as price from generate_series(1, 500) id;
    create table orders as select id, id % 20000 + 1 as customer_id, id % 200 + 1 as shop_id
        from generate_series(1, 40000) id;
    create table lines as select id as order_id, n, (id * 7 + n) % 500 + 1 as product_id
        from orders, generate_series(1, 2) n;
    create table uncached as table customers;
    alter table customers add primary key (id); alter table products add primary key (id);
    alter table orders add primary key (id); alter table lines add primary key (order_id, n);
    alter table uncached add primary key (id);
    create index on orders (customer_id); create index on orders (shop_id); analyze
"""
JOINED = "orders o join lines l on l.order_id = o.id join products p on p.id = l.product_id"
FEW, NEVER_TWICE = "random(1, 200)", "random(1, 1000000000)"


@dataclass
class Case:
    name: str
    key: str
    sql: str
    protocol: str
    clients: int
    ours: str
    theirs: str
    target: float


CASES = [
    Case("Passed on", FEW, "select name from uncached where id = :k", "extended", 32, "exact", "PgBouncer", 0.9),
    Case(
        "Exact hits, a larger join",
        FEW,
        f"select count(*), sum(p.price) from {JOINED} where o.shop_id = :k",
        "prepared",
        32,
        "exact",
        "Postgres",
        5,
    ),
    Case(
        "Exact hits, a small join of four tables",
        FEW,
        f"select c.name, o.id, p.name from {JOINED} join customers c on c.id = o.customer_id where c.id = :k",
        "prepared",
        32,
        "exact",
        "Postgres",
        1,
    ),
    Case(
        "Hits by key, allow_stale", FEW, "select name from customers where id = :k", "simple", 32, "stale", "Pgpool", 2
    ),
    Case(
        "Always a miss",
        NEVER_TWICE,
        "select name from products where id = :k",
        "extended",
        1,
        "exact",
        "PgBouncer",
        1 / 1.2,
    ),
]


class PgBouncer(sandbox.Process):
    user = sandbox.UNPRIVILEGED

    def __init__(self, postgres_port: int) -> None:
        super().__init__()
        (self.folder / "conf").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres_port} user=postgres\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = session\ndefault_pool_size = 40\n"
        )
        self.command = [sandbox.program("pgbouncer"), "conf"]


def pgbench(case: Case, port: int, seconds: int, clients: int | None = None) -> float:
    """Statements a second."""
    options = ["-n", "-f", "-", "-M", case.protocol, "-c", str(clients or case.clients), "-T", str(seconds)]
    url = f"postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable"
    command = [str(sandbox.postgres_program("pgbench")), *options, url]
    script = f"\\set k {case.key}\n{case.sql}\n"
    report = subprocess.check_output(command, input=script, text=True, env=sandbox.ENVIRONMENT)
    if not (rate := re.search(r"tps = ([\d.]+)", report)):
        raise SystemExit("Connecting took all of pgbench's time: raise --seconds.")
    return float(rate[1])


def compare(case: Case, ours: Proxy, theirs: int, direct: int, options: argparse.Namespace) -> None:
    alone = 1000 / pgbench(case, direct, 1, clients=1)
    for port in ours.port, theirs:
        pgbench(case, port, options.seconds)
    before = ours.reads()
    # By turns, so that a change in the machine's speed falls on both.
    rounds = [[pgbench(case, port, options.seconds) for port in (ours.port, theirs)] for _ in range(options.rounds)]
    reads = ours.reads() - before
    ratios = [we / they for we, they in rounds]
    we, they = map(statistics.median, zip(*rounds, strict=True))
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    outcome, count = reads.most_common(1)[0]
    print(
        f"| {case.name} ({case.protocol}, {case.clients} at once) | {alone:.2f} ms | {we:,.0f} "
        f"| {case.theirs} {they:,.0f} | {ratio} | {case.target:.2f} | {count / reads.total():.1%} {outcome} |",
        flush=True,
    )


def idle(proxy: Proxy, count: int) -> None:
    with ExitStack() as connections:
        for number in range(count):
            connection = psycopg.connect(f"postgres://postgres@127.0.0.1:{proxy.port}/postgres", autocommit=True)
            connections.enter_context(connection).execute("select name from customers where id = %s", [number])
        print(f"\n{count:,} idle connections, after one read each: {proxy.resident_mib():.1f} MiB in all (target: 64).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=3, help="of each case")
    parser.add_argument("--idle", type=int, default=1000, help="connections to hold")
    parser.add_argument("--only", default="", help="run the cases whose names have this")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (options.idle + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with ExitStack() as servers:
        postgres = sandbox.Postgres()
        postgres.command += [f"--max_connections={options.idle + 200}", "--jit=off"]
        servers.enter_context(postgres)
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(SHOP)
            connection.execute("vacuum")
        urls = postgres.url(), servers.enter_context(sandbox.Redis()).url
        tables = "".join(f"[tables.{table}]\n" for table in ["customers", "products", "orders", "lines"])
        servers.enter_context(sandbox.Daemon(*urls, tables))
        ours = {
            "exact": servers.enter_context(Proxy(*urls)),
            "stale": servers.enter_context(Proxy(*urls, "--proxy-allow-stale", "1s")),
        }
        theirs = {
            "Postgres": postgres.port,
            "PgBouncer": servers.enter_context(PgBouncer(postgres.port)).port,
            "Pgpool": servers.enter_context(sandbox.Pgpool(postgres.port)).port,
        }
        print(f"Statements a second: medians of {options.rounds} rounds of {options.seconds} s, with no writes.")
        print(f"Everything shares {os.cpu_count()} cores.\n")
        print("| Case | One client, directly | The proxy | Beside | Ratio | Target | The proxy's reads |")
        print("|---|---|---|---|---|---|---|")
        for case in CASES:
            if options.only in case.name:
                compare(case, ours[case.ours], theirs[case.theirs], postgres.port, options)
        idle(servers.enter_context(Proxy(*urls)), options.idle)


if __name__ == "__main__":
    main()
