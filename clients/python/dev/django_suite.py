"""Settings and a runner for Django's own tests, from its source package, with the cache on for every read.

A test asks each query once, inside a transaction that has written, so none would hit. Here its writes are committed,
and each read is first repeated until the cache has it. The test then gets the hit.
CACHE=proxy reads through the proxy in place of the Django reader, and CACHE=off gives a run to compare.
"""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import psycopg
from django.test.runner import DiscoverRunner
from sandbox import Daemon, Postgres, Proxy, Redis, free_port

SECRET_KEY = "tests"
USE_TZ = False
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
TEST_RUNNER = "django_suite.Runner"
_SERVER = {"ENGINE": "django.db.backends.postgresql", "USER": "postgres", "HOST": "127.0.0.1"}
DATABASES: dict[str, Any] = {name: {**_SERVER, "NAME": name, "PORT": free_port()} for name in ("default", "other")}
_ATTEMPTS = 40
_PASSING = {"misses", "cold", "outdated", "no_plan", "not_fresh", "token"}
_EMPTY_TABLES = """SET session_replication_role = replica; DO $$ DECLARE name regclass; BEGIN
    FOR name IN SELECT oid FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
        AND relname NOT IN ('django_content_type', 'auth_permission', 'django_site') AND pg_relation_size(oid) > 0
    LOOP EXECUTE format('DELETE FROM %s', name); END LOOP; END $$"""
outcomes: Counter[str] = Counter()


class Runner(DiscoverRunner):
    def setup_databases(self, **options: Any) -> Any:
        from django.db import connections
        from django.test import TestCase, TransactionTestCase

        # runtests.py has made a private temporary folder, which an unprivileged Postgres must be able to enter.
        os.chmod(tempfile.gettempdir(), 0o711)
        self.stack = stack = ExitStack()
        postgres = stack.enter_context(Postgres())
        for wrapper in connections.all():
            wrapper.settings_dict["PORT"] = postgres.port
        created = super().setup_databases(**options)
        urls = [postgres.url(wrapper.settings_dict["NAME"]) for wrapper, _, _ in created]
        cleaners = [stack.enter_context(psycopg.connect(url, autocommit=True)) for url in urls]
        TestCase._databases_support_transactions = classmethod(lambda _: False)  # type: ignore[attr-defined]
        TransactionTestCase._fixture_teardown = lambda _: [c.execute(_EMPTY_TABLES) for c in cleaners]  # type: ignore[attr-defined]
        TestCase._should_reload_connections = lambda _: False  # type: ignore[attr-defined]
        if os.environ.get("CACHE") != "off":
            self._turn_cache_on(postgres.url("test_default"))
        return created

    def _turn_cache_on(self, url: str) -> None:
        from django.conf import settings
        from django.db import connection

        from walcache.django import _hooks, cached, stats

        redis = self.stack.enter_context(Redis())
        tables = "".join(f"[tables.'\"{name}\"']\n" for name in connection.introspection.table_names())
        self.stack.enter_context(Daemon(url, redis.url, f'max_staleness = "60s"\n{tables}'))
        if os.environ.get("CACHE") == "proxy":
            proxy = self.stack.enter_context(Proxy(url, redis.url))
            connection.close()
            connection.settings_dict["PORT"] = proxy.port
            _repeat_reads(proxy.reads)
            return
        settings.WALCACHE = {"REDIS": redis.url, "REDIS_TIMEOUT": 5}
        _hooks.install()
        _repeat_reads(lambda: Counter({"hits": (now := stats())["hits"], "misses": now["misses"], **now["fallbacks"]}))
        self.stack.enter_context(cached())

    def teardown_databases(self, old_config: Any, **_: Any) -> None:
        self.stack.close()
        print("The reads that the tests were given:", dict(outcomes.most_common()))


def _repeat_reads(reads: Callable[[], Counter[str]]) -> None:
    from django.db.models.sql.compiler import SQLCompiler
    from django.db.models.sql.constants import MULTI, SINGLE

    execute_sql = SQLCompiler.execute_sql

    def counted(compiler: Any, *args: Any, **kwargs: Any) -> tuple[Any, str | None]:
        before = reads()
        return execute_sql(compiler, *args, **kwargs), next(iter(reads() - before), None)

    def execute(compiler: Any, result_type: str = MULTI, *args: Any, **kwargs: Any) -> Any:
        wrapper = compiler.connection
        if type(compiler).as_sql.__qualname__.startswith(("SQLDelete", "SQLUpdate")) or result_type not in (
            MULTI,
            SINGLE,
        ):
            return execute_sql(compiler, result_type, *args, **kwargs)

        def twin() -> Any:
            return compiler.query.clone().get_compiler(compiler.using, wrapper, compiler.elide_empty)

        logged = len(wrapper.queries_log)
        # Compiling a sorted union changes parts that its clones share.
        may_repeat = not (wrapper.in_atomic_block or (compiler.query.combinator and compiler.query.order_by))
        with suppress(Exception):
            for attempt in range(_ATTEMPTS if may_repeat else 0):
                if counted(twin(), result_type, *args, **kwargs)[1] not in _PASSING:
                    break
                time.sleep(0.002 * attempt)
        while len(wrapper.queries_log) > logged:
            wrapper.queries_log.pop()
        sql = twin()
        result, outcome = counted(compiler, result_type, *args, **kwargs)
        outcomes[outcome or "never offered to the cache"] += 1
        if outcome == "hits" and wrapper.queries_logged:
            # Many tests count or read their statements.
            wrapper.queries_log.append({"sql": wrapper.ops.compose_sql(*sql.as_sql()), "time": "0"})
        return result

    SQLCompiler.execute_sql = execute
