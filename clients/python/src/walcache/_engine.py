"""A reader with its connections. A forked process starts both afresh, as it cannot share sockets, threads or locks."""

import os
import weakref
from dataclasses import dataclass
from typing import Any

from psycopg_pool import AsyncConnectionPool, ConnectionPool

from ._database import Database, check_options
from ._errors import ConfigError
from ._io import AsyncIo, Io
from ._postgres import Postgres
from ._postgres_url import parse_postgres_url
from ._redis import Redis
from ._redis_url import redis_source


@dataclass(eq=False, repr=False)
class Engine:
    postgres: Any
    redis: Any
    name: str
    local: int
    pool_size: int
    redis_timeout: float
    exact: bool
    allow_stale: float
    is_async: bool

    def __post_init__(self) -> None:
        pool = AsyncConnectionPool if self.is_async else ConnectionPool
        check_options(self.name, self.local, self.allow_stale)
        if self.pool_size < 1 or self.redis_timeout <= 0:
            raise ConfigError("pool_size and redis_timeout must be above zero")
        if self.allow_stale and not self.exact:
            raise ConfigError("allow_stale loosens exact reads: set exact=True too, or leave it out")
        if not isinstance(self.postgres, str | pool):
            raise ConfigError(f"postgres must be a URL or a psycopg_pool.{pool.__name__}")
        self.shares_pool = not isinstance(self.postgres, str)
        """The pool is the application's, which may set up or alter any connection."""
        self.has_hook = self.shares_pool and _has_hook(self.postgres, pool)
        """Each checkout may get a role or a tenant of its own, so that even a hit on a row must take a connection."""
        self.postgres = parse_postgres_url(self.postgres) if isinstance(self.postgres, str) else self.postgres
        self.redis = redis_source(self.redis, "redis.asyncio" if self.is_async else "redis")
        self.start()
        _engines.add(self)

    def start(self) -> None:
        # With a connection of their own, tokens never queue behind slow misses.
        self.pool, self.token_pool = (Postgres(self.postgres, n, is_async=self.is_async) for n in (self.pool_size, 1))
        io = AsyncIo() if self.is_async else Io()
        self.database = Database(self.name, Redis(self.redis, self.redis_timeout, io), self.local)

    async def close(self) -> None:
        for part in self.database.redis, self.pool, self.token_pool:
            await part.close()


def _has_hook(pool: Any, stock: Any) -> bool:
    # psycopg_pool's own check only pings.
    has_check = pool._check not in (None, stock.check_connection)
    return has_check or getattr(pool.getconn, "__func__", None) is not stock.getconn


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
_inherited: list[object] = []


def _start_afresh() -> None:
    for engine in _engines:
        # Were they collected, a pool would wait for threads that the child lacks.
        _inherited.append(vars(engine).copy())
        engine.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
