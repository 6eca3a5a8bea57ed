"""What runs in each contender's process."""

import itertools
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any
from unittest import mock

import django
import psycopg
import redis
from django.conf import settings
from sandbox import ROOT, WALCACHE, until

import walcache

PAGES = ["/", "/categories/tea", "/products/1", "/cart", "/orders"]
ROUND_SECONDS = 0.04
NEVER_HIT = ("get outside", "unmanaged", "volatile")


def start(name: str) -> None:
    sys.path.insert(0, str(ROOT / "examples/django-shop"))
    from shop import settings as shop

    chosen: dict[str, Any] = {key: value for key, value in vars(shop).items() if key.isupper()}
    chosen["CONTENDER"] = name
    chosen["WALCACHE"]["ALLOW_STALE"] = 1 if "stale" in name else 0
    if "walcache" not in name:
        for key in "INSTALLED_APPS", "MIDDLEWARE":
            chosen[key] = [entry for entry in chosen[key] if "walcache" not in entry]
    if name == "cacheops":
        chosen["INSTALLED_APPS"].append("cacheops")
        chosen["CACHEOPS_REDIS"] = os.environ["REDIS_URL"] + "/1"
        chosen["CACHEOPS"] = {key: {"ops": "all", "timeout": 300} for key in ("shop.*", "auth.user", "sessions.*")}
    settings.configure(**chosen)
    django.setup()


def set_up() -> str:
    from shop import stock

    return str(stock.set_up(str(WALCACHE)))


@cache
def browser() -> Any:
    from django.contrib.auth.models import User
    from django.test import Client

    client = Client()
    client.force_login(User.objects.get())
    return client


@cache
def reads() -> dict[str, Callable[[], object]]:
    from django.contrib.contenttypes.models import ContentType
    from django.db.models.functions import Now
    from shop.models import Category, Product

    tea, urls = Category.objects.get(slug="tea"), (os.environ["DATABASE_URL"], os.environ["REDIS_URL"])
    explicit: dict[str, Callable[[], object]] = {}
    for place, reader in ("Redis", walcache.Cache(*urls, local=0)), ("in the process", walcache.Cache(*urls)):
        table = reader.table("shop_product")
        explicit[f"row {place}"] = partial(table.get, 7)
        explicit[f"rows {place}"] = partial(table.list, {"category_id": tea.pk}, ["name"], 20)
        explicit[f"query {place}"] = partial(reader.query, "select count(*) from shop_product where price > %s", [10])
    return {
        "get": lambda: Product.objects.get(pk=7),
        "get outside": lambda: Product.objects.get(pk=7),
        "list": lambda: list(tea.products.order_by("name")[:20]),
        "count": lambda: Product.objects.filter(tags__name="new").count(),
        "pages": lambda: [browser().get(page) for page in PAGES],
        "unmanaged": lambda: ContentType.objects.get(pk=1),
        "volatile": lambda: Product.objects.get(pk=7, added__lt=Now()),
        **explicit,
    }


def scope(read: str) -> AbstractContextManager[None]:
    if "walcache" not in settings.CONTENDER or read == "get outside":
        return nullcontext()
    from walcache.django import cached

    return cached()


def statements_of(call: Callable[[], object]) -> list[str]:
    """Seen at the driver, so that walcache's own are among them."""
    with mock.patch.object(psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute) as execute:
        call()
    return [str(sent.args[1]) for sent in execute.call_args_list]


def is_served(call: Callable[[], object]) -> bool:
    return all(".position()" in statement for statement in statements_of(call))


def warm(read: str) -> None:
    call = reads()[read]
    with scope(read):
        call()
        if "walcache" in settings.CONTENDER and read not in NEVER_HIT:
            until(lambda: is_served(call))


def time_calls(read: str) -> float:
    call = reads()[read]
    with scope(read):
        times = [time.perf_counter()]
        while len(times) < 4 or times[-1] - times[0] < ROUND_SECONDS:
            call()
            times.append(time.perf_counter())
    return statistics.median(after - before for before, after in itertools.pairwise(times)) * 1e6


def count_statements(loads: int) -> tuple[int, int]:
    """The application's, and walcache's questions."""
    warm("pages")
    statements = statements_of(lambda: [reads()["pages"]() for _ in range(loads)])
    questions = sum(".position()" in statement for statement in statements)
    return len(statements) - questions, questions


def count_stale_pages(price: str) -> int:
    """The order history is left out, since it shows the prices that were paid."""
    return sum(price.encode() not in browser().get(page).content for page in PAGES[:4])


def skewed_hit_rates(ttl: int) -> dict[str, float]:
    """Both read the same keys at the same moments: 1,000 a second, by Zipf's law."""
    rng, weights = random.Random(1), list(itertools.accumulate(1 / rank for rank in range(1, 10_001)))
    client = redis.Redis.from_url(os.environ["REDIS_URL"])
    reader = walcache.Cache(os.environ["DATABASE_URL"], os.environ["REDIS_URL"], name="skewed")
    table, count, aside_hits = reader.table("skewed"), 0, 0
    with reader, psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < 5 * ttl:
            time.sleep(max(0, count / 1000 - elapsed))
            (key,) = rng.choices(range(10_000), cum_weights=weights)
            if rng.random() < 0.01:
                connection.execute("update skewed set n = n + 1 where id = %s", [key])
                client.delete(f"aside:{key}")
                continue
            count += 1
            table.get(key)
            if client.get(f"aside:{key}"):
                aside_hits += 1
            else:
                row = connection.execute("select * from skewed where id = %s", [key]).fetchone()
                client.set(f"aside:{key}", json.dumps(row), ex=ttl)
    return {"cache-aside": aside_hits / count, "walcache": reader.stats()["hits"] / count}
