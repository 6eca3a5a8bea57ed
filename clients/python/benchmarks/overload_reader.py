"""The process in which overload.py runs the Python reader or Django. It takes and answers one command a line."""

import gc
import json
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from psycopg_pool import ConnectionPool

import walcache

Reads: TypeAlias = dict[str, Callable[[int], Any]]
"""Each gives its key back, if the table has it."""

OPTIONS = json.loads(sys.argv[1])
SCAN = "select min(v) as v from items where v >= %s"
BY_SHELF = "select v from items where shelf = %s"


def python_reads() -> Reads:
    url = f"postgres://postgres@127.0.0.1:{OPTIONS['port']}/postgres"
    if OPTIONS["redis"]:
        cache = walcache.Cache(url, OPTIONS["redis"], local=OPTIONS["local"], pool_size=OPTIONS["pool"])
        items = cache.table("items")
        return {
            "scan": lambda n: cache.query(SCAN, [n])[0]["v"],
            "row": lambda n: (items.get(n) or {}).get("v"),
            "list": lambda n: next((row["v"] for row in items.list({"shelf": n})), None),
            "statement": lambda n: next((row["v"] for row in cache.query(BY_SHELF, [n])), None),
        }
    pool = ConnectionPool(url, min_size=1, max_size=OPTIONS["pool"], kwargs={"autocommit": True}, open=True)

    def last_value(sql: str) -> Callable[[int], Any]:
        def read(n: int) -> Any:
            with pool.connection() as connection:
                return next((row[-1] for row in connection.execute(sql, [n], prepare=False)), None)

        return read

    by_key, listed = "select * from items where id = %s", "select * from items where shelf = %s order by id"
    statements = {"scan": SCAN, "row": by_key, "list": listed, "statement": BY_SHELF}
    return {kind: last_value(sql) for kind, sql in statements.items()}


def django_reads() -> Reads:
    import django
    from django.conf import settings
    from django.db import models

    server = {"HOST": "127.0.0.1", "PORT": OPTIONS["port"], "USER": "postgres", "NAME": "postgres"}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **server}},
        INSTALLED_APPS=["walcache.django"] if OPTIONS["redis"] else [],
        WALCACHE={"REDIS": OPTIONS["redis"], "LOCAL": OPTIONS["local"]},
    )
    django.setup()
    from walcache.django import cached

    fields = {name: models.IntegerField(primary_key=name == "id") for name in ("id", "shelf", "v")}
    meta = type("Meta", (), {"app_label": "bench", "db_table": "items"})
    model: Any = type("Item", (models.Model,), {"__module__": __name__, "Meta": meta, **fields})
    reads: Reads = {
        "scan": lambda n: model.objects.filter(v__gte=n).aggregate(v=models.Min("v"))["v"],
        "row": lambda n: next((item.v for item in model.objects.filter(pk=n)), None),
        "statement": lambda n: next((item.v for item in model.objects.filter(shelf=n)), None),
    }
    return {kind: cached()(read) for kind, read in reads.items()}


class Commands:
    def __init__(self, reads: Reads) -> None:
        self._reads, self._threads = reads, ThreadPoolExecutor(OPTIONS["callers"])
        self._callers = threading.Semaphore(OPTIONS["callers"])
        self._outcomes: list[str] = []

    def run(self, kinds: list[str], first: int, count: int, rows: int, **_: object) -> None:
        for n in range(first, first + count):
            kind = kinds[n % len(kinds)]
            key = random.randint(1, 50) if kind.startswith("known_") else n
            assert self._reads[kind.removeprefix("known_")](key) == (key if key <= rows else None)

    def offer(self, rate: float, seconds: float) -> dict[str, float]:
        """Reads arrive on time, however slowly earlier ones are served. Those under way at the end count next time."""
        began, self._outcomes = time.monotonic(), []
        for n in range(int(rate * seconds)):
            if (elapsed := time.monotonic() - began) > seconds:
                break
            if elapsed < n / rate:
                time.sleep(n / rate - elapsed)
            if self._callers.acquire(blocking=False):
                self._threads.submit(self._is_right, random.randint(1, 50)).add_done_callback(self._ended)
        counts = Counter(self._outcomes)
        assert not counts["wrong"]
        return {"rate": counts["served"] / (time.monotonic() - began), "failed": counts["failed"]}

    def _is_right(self, key: int) -> bool:
        return bool(self._reads["scan"](key) == key)

    def _ended(self, read: "Future[bool]") -> None:
        self._outcomes.append("failed" if read.exception() else "served" if read.result() else "wrong")
        self._callers.release()

    def collect(self) -> None:
        gc.collect()


if __name__ == "__main__":
    commands = Commands(django_reads() if OPTIONS["name"] == "Django" else python_reads())
    for line in sys.stdin:
        action, arguments = json.loads(line)
        print(json.dumps(getattr(commands, action)(**arguments)), flush=True)
