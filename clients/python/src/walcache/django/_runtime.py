"""The process's state and its connections to Redis. Postgres is reached through Django's own connection."""

import os
import time
from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from .._database import Database
from .._errors import ConfigError
from .._io import Io, run
from .._memo import Memo
from .._positions import Change
from .._redis import Redis
from .._stats import Counters, Stats
from ._recent import RecentHits
from ._settings import read_settings

_MAX_DATABASES, _MAX_REFUSED_BYTES = 8, 4 << 20


class Runtime:
    def __init__(self) -> None:
        try:
            self.settings = settings = read_settings()
        except ConfigError as error:
            raise ImproperlyConfigured(f"The WALCACHE setting cannot be used: {error}.") from None
        self.counters, self.redis = Counters(), Redis(settings.redis, settings.redis_timeout, Io())
        self._databases: dict[tuple[object, ...], Database] = {}
        self._greatest_change = Change.SESSION
        self.usual_login = ""
        """The settings of the connection that gave a database's usual session."""
        self.recent_hits = RecentHits()
        self.rewriters = Memo(64)
        """The stacks of execute wrappers that have been seen to change a statement."""
        self.refused = Memo(_MAX_REFUSED_BYTES, lambda text: 300 + 3 * len(text))
        """For the compiler's SQL with its parameters' types, the text that it had when the daemon refused it."""

    def serves(self, wrapper: Any) -> bool:
        return bool(self.settings.redis and wrapper.alias == self.settings.alias and wrapper.vendor == "postgresql")

    def database(self, wrapper: Any) -> Database:
        # The test runner points an alias at another database, in a process that may have read the real one.
        given = wrapper.settings_dict
        key = given["NAME"], given["HOST"], given["PORT"], wrapper.timezone
        if not (database := self._databases.get(key)):
            if len(self._databases) >= _MAX_DATABASES:
                self._databases = {}
            database = Database(self.settings.name, self.redis, self.settings.local, self.counters)
            database.positions.note(self._greatest_change, time.monotonic())
            database = self._databases.setdefault(key, database)
        return database

    def note(self, change: Change) -> None:
        """Any alias may lead to the cached database."""
        self._greatest_change = max(change, self._greatest_change)
        for database in list(self._databases.values()):
            database.usual_session = None
            database.positions.note(change, time.monotonic())


@cache
def runtime() -> Runtime:
    return Runtime()


def stats() -> Stats:
    """This process's `hits`, `misses`, and `fallbacks` by reason. Each query of the ORM counts once."""
    return runtime().counters.stats()


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "WALCACHE" and runtime.cache_info().currsize:
        run(runtime().redis.close())
        runtime.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=runtime.cache_clear)
