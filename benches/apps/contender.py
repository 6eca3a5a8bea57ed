"""One copy of an application, with its own Postgres and whatever caches for it."""

import os
import re
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import psycopg
from sandbox import ENVIRONMENT, WALCACHE, Daemon, Pgpool, Process, Proxy, Redis

from application import Application, Request, Site
from relay import relay
from repeats import APPLICATION_READ, Repeats
from template import Template

UNCACHED = "no cache"
# A second uncached copy, whose answers are looked at on their way. That slows it, so it is never timed.
WATCHED = "watched"
_LOGGED = re.compile(r"LOG:  (?:statement|execute [^:]*): (.*(?:\n\t.*)*)")


def _cpu_seconds(parent: psutil.Process) -> float:
    """Of a process and its children, both those that run and those that have ended."""
    while True:
        children = parent.children()
        with suppress(psutil.NoSuchProcess):
            seconds = sum(sum(process.cpu_times()[:4]) for process in [parent, *children])
            # A child that ended meanwhile may have been counted twice.
            if parent.children() == children:
                return float(seconds)


class Contender(ExitStack):
    def __init__(self, name: str, application: Application, template: Template) -> None:
        super().__init__()
        self.name, self._application, self._template = name, application, template
        self.repeats, self._cookies = Repeats(), template.cookies()
        self.config = ""
        self._parts: dict[str, Process] = {}
        self._clients = ExitStack()

    def start_servers(self) -> None:
        self._parts["postgres"] = self._postgres = self.enter_context(self._template.postgres())
        self._statistics = self.enter_context(psycopg.connect(self._postgres.url(), autocommit=True))
        self._script = self.enter_context(psycopg.connect(self._postgres.url("app"), autocommit=True))
        if self.name in ("reader", "proxy", "cachalot"):
            self._parts["redis"] = self._redis = self.enter_context(Redis())
        if self.name in ("reader", "proxy"):
            self.config = self.walcache("init", "--print")
            self._parts["daemon"] = self.enter_context(Daemon(self._postgres.url("app"), self._redis.url, self.config))
        if self.name == "pgpool":
            # It passes on the Bind of a hit, which pg_stat_statements counts as a call. The log has only what ran.
            self._script.execute("alter role app set log_statement = 'all'")
            self._script.execute("alter role app set log_parameter_max_length = 0")
        self.push(self._clients)

    def walcache(self, *arguments: str) -> str:
        urls = {"WALCACHE_POSTGRES": self._postgres.url("app"), "WALCACHE_REDIS": self._redis.url}
        return subprocess.check_output(
            [WALCACHE, *arguments], env=ENVIRONMENT | urls, cwd=self._redis.folder, text=True
        )

    def connect(self, delay: float) -> None:
        """Starts the application and its proxy afresh, behind relays if there is a delay. The daemon stays near."""
        self._clients.close()
        start = self._clients.enter_context
        port, redis_url = self._postgres.port, ""
        if self.name == WATCHED:
            port = start(relay(port, repeats=self.repeats))
        elif delay:
            port = start(relay(port, delay))
        if "redis" in self._parts:
            redis_port = start(relay(self._redis.port, delay)) if delay else self._redis.port
            redis_url = f"redis://127.0.0.1:{redis_port}"
        urls = f"postgres://postgres@127.0.0.1:{port}/app", redis_url
        if self.name in ("proxy", "pgpool"):
            self._parts["proxy"] = start(Proxy(*urls) if self.name == "proxy" else Pgpool(port))
            port = self._parts["proxy"].port
        self._server = start(self._application.server(Site(self._template.files, port, redis_url, self.name)))

    def ask(self, request: Request) -> tuple[float, str]:
        """The seconds that it took, and the page."""
        if request.sql:
            self._script.execute(request.sql)
        began = time.perf_counter()
        try:
            page = self._server.ask(request, self._cookies[request.user])
        except RuntimeError as error:
            raise RuntimeError(f"{self.name}: {error}") from None
        return time.perf_counter() - began, page

    def cpu(self) -> Counter[str]:
        """Microseconds so far, by part."""
        pids = {name: part.process.pid for name, part in self._parts.items()}
        return Counter({name: round(_cpu_seconds(psutil.Process(pid)) * 1e6) for name, pid in pids.items()})

    def reset_counts(self) -> None:
        self._statistics.execute("select pg_stat_statements_reset()")
        self.repeats.reset_counts()
        os.truncate(self._postgres.folder / "log", 0)

    def reads(self) -> int:
        """How many of the application's reached Postgres."""
        if self.name == "pgpool":
            logged = _LOGGED.findall((self._postgres.folder / "log").read_text())
            return sum(bool(re.match(APPLICATION_READ, text, re.IGNORECASE)) for text in logged)
        return sum(calls for _, calls, _, is_read in self.statements() if is_read)

    def statements(self) -> list[tuple[str, int, float, bool]]:
        """Each one's text, calls and milliseconds, and whether it is one of the application's reads."""
        query = """
            select query, calls, total_plan_time + total_exec_time, userid = 'app'::regrole and query ~* %s
            from pg_stat_statements where dbid = (select oid from pg_database where datname = 'app') order by 3 desc
        """
        return self._statistics.execute(query, [APPLICATION_READ]).fetchall()
