"""A page of twenty queries, in a contender's process. None reads a pot, so writes to pots are writes to other rows."""

import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import contender
from django.conf import settings
from django.db import connection
from sandbox import until

QUERIES = 20


def load(keeps_connection: bool) -> None:
    from django.db.models import Avg
    from shop.models import Product

    with contender.scope("page"):
        for key in 1, 2, 4, 5:
            product = Product.objects.get(pk=key)
            siblings = Product.objects.filter(category=product.category)
            list(siblings.select_related("category").order_by("name")[key : key + 5])
            siblings.aggregate(Avg("price"))
            list(product.tags.order_by("name"))
    if not keeps_connection:
        connection.close()


def warm() -> None:
    if "walcache" in settings.CONTENDER:
        until(lambda: all(contender.is_served(lambda: load(True)) for _ in range(5)))


def questions(keeps_connection: bool) -> float:
    """The median for a page of all that reaches Postgres."""
    return statistics.median(len(contender.statements_of(lambda: load(keeps_connection))) for _ in range(15))


def hits() -> int:
    from walcache.django import stats

    return stats()["hits"] if "walcache" in settings.CONTENDER else 0


def measure(keeps_connection: bool, seconds: float) -> list[tuple[float, float, int]]:
    """For each load: its time, its time in `execute_sql` less that of compiling the SQL, and its hits."""
    from django.db.models.sql.compiler import SQLCompiler

    spent = {"execute_sql": 0.0, "as_sql": 0.0}

    def timed(name: str) -> Any:
        original: Callable[..., Any] = getattr(SQLCompiler, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            try:
                return original(*args, **kwargs)
            finally:
                spent[name] += time.perf_counter() - began

        return mock.patch.object(SQLCompiler, name, call)

    loads: list[tuple[float, float, int]] = []
    end = time.perf_counter() + seconds
    load(keeps_connection)
    with timed("execute_sql"), timed("as_sql"):
        while (began := time.perf_counter()) < end or not loads:
            spent.update(execute_sql=0, as_sql=0)
            before = hits()
            load(keeps_connection)
            loads.append((time.perf_counter() - began, spent["execute_sql"] - spent["as_sql"], hits() - before))
    return loads
