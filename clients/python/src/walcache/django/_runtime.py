"""The process's followers and its connection to Redis. Postgres is reached through Django's own connection."""

import os
import threading
import time
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import Error as DatabaseError
from django.dispatch import receiver
from psycopg.pq import TransactionStatus

from .._errors import ConfigError
from .._follower import Follower
from .._freshness import UNCOVERED, Token
from .._postgres import execute
from .._redis import Breaker
from .._session import SHARED_SETTINGS
from .._stats import Counters, Route, Stats, log
from .._steps import Borrow, Sql, Steps, T, run, scalar
from ._scope import Writes
from ._settings import read_settings
from ._watch import watch_of

USABLE = (TransactionStatus.IDLE, TransactionStatus.INTRANS)
_DEFAULT_BOUND_SECONDS = 30.0


class Refused(Exception):
    """The manifest or the catalog cannot be learnt from this connection."""

    def __init__(self, route: Route) -> None:
        self.route = route


class Runtime:
    def __init__(self) -> None:
        try:
            self.settings = settings = read_settings()
        except ConfigError as error:
            raise ImproperlyConfigured(f"The WALCACHE setting cannot be used: {error}.") from None
        self.counters = Counters()
        self.saw_altered = threading.Event()
        """Set once any connection has had its settings changed."""
        self.breaker = Breaker(settings.redis, settings.redis_timeout) if settings.redis else None
        self._followers: dict[tuple[object, ...], Follower] = {}
        self._first_settings: dict[Follower, str | None] = {}

    def serves(self, database: Any) -> bool:
        return bool(self.breaker and database.alias == self.settings.alias and database.vendor == "postgresql")

    def follower(self, database: Any) -> Follower:
        # The test runner points an alias at another database, in a process that may have read the real one.
        given = database.settings_dict
        key = given["NAME"], given["HOST"], given["PORT"], given["USER"], database.timezone_name
        if key not in self._followers:
            self._followers[key] = Follower(self.settings.name, self.settings.local, self.counters, has_redis=True)
        return self._followers[key]

    def note_new_connection(self, database: Any) -> None:
        """Otherwise a process whose only connection has run a procedure could never tell that it is unaltered."""
        follower, connection = self.follower(database), database.connection
        if follower.copy is None and follower not in self._first_settings:
            with suppress(psycopg.Error):
                read = scalar(connection, SHARED_SETTINGS)
                self._first_settings[follower] = run(read, partial(_execute_apart, connection))

    def usual_settings(self, database: Any) -> str | None:
        follower = self.follower(database)
        return follower.copy.session.settings if follower.copy else self._first_settings.get(follower)

    def run(self, database: Any, steps: Steps[T], *, even_if_altered: bool = False) -> T:
        return run(steps, partial(self._perform, database, even_if_altered))

    def _perform(self, database: Any, even_if_altered: bool, step: Any) -> Any:
        if self.breaker and type(step) is not Borrow:
            return self.breaker.perform(step)
        # This connects, and lets a backend that sets up each cursor do so.
        with database.cursor():
            watch = watch_of(database.connection)
            if not even_if_altered and (watch is None or watch.is_altered()):
                raise Refused(Route.TRANSACTION)
            if database.connection.pgconn.transaction_status not in USABLE:
                raise Refused(Route.TRANSACTION)
            with database.wrap_database_errors:
                try:
                    return run(step.use(database.connection), partial(_execute_apart, database.connection))
                except psycopg.Error as error:
                    if database.connection.closed:
                        raise
                    log.warning("walcache's own query failed: %s", error)
                    raise Refused(Route.UNMANAGED) from error

    def token(self, database: Any, writes: Writes) -> Token | None:
        """A token that covers these writes, as far as their transactions have ended."""
        if writes.pending and (ended := [each for each in tuple(writes.pending) if not each.is_open()]):
            watch = watch_of(database.connection)
            if not (watch and watch.has_open_writes()):
                self._take_token(database, writes)
                writes.pending.difference_update(ended)
        if writes.needed_until is not None and time.monotonic() > writes.needed_until:
            writes.token = writes.needed_until = None
        return writes.token

    def _take_token(self, database: Any, writes: Writes) -> None:
        follower = self.follower(database)
        try:
            taken = self.run(database, follower.token(), even_if_altered=True)
        except (DatabaseError, Refused):
            log.warning("no token could be taken, so this writer reads Postgres until the cache must have caught up")
            table_entries = follower.copy.manifest.tables.values() if follower.copy else ()
            bounds = (table_entry.settings.max_staleness_ms / 1000 for table_entry in table_entries)
            taken = UNCOVERED, next(bounds, _DEFAULT_BOUND_SECONDS)
        if taken:
            # It was taken after every earlier one, so it covers them.
            writes.token, writes.lifetime = taken
            writes.needed_until = time.monotonic() + writes.lifetime


def _execute_apart(connection: psycopg.Connection[Any], sql: Sql) -> Any:
    """Neither begins the application's transaction nor, by failing, aborts it."""
    is_apart = connection.autocommit and connection.pgconn.transaction_status == TransactionStatus.IDLE
    with nullcontext() if is_apart else connection.transaction():
        return execute(connection, sql)


@cache
def runtime() -> Runtime:
    return Runtime()


def stats() -> Stats:
    """This process's `hits`, `misses`, and `fallbacks` by reason. Each query of the ORM counts once."""
    return runtime().counters.stats()


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "WALCACHE" and runtime.cache_info().currsize:
        if breaker := runtime().breaker:
            breaker.close()
        runtime.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=runtime.cache_clear)
