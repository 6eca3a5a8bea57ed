"""A reader with its connections. A forked process starts both afresh, as it cannot share sockets, threads or locks."""

import os
import weakref
from dataclasses import dataclass
from typing import Any

import redis
import redis.asyncio
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from ._errors import ConfigError
from ._follower import Follower, check_options
from ._postgres import AsyncPostgres, Postgres
from ._postgres_url import parse_postgres_url
from ._redis import Breaker
from ._redis_async import AsyncBreaker
from ._redis_url import parse_redis_url
from ._stats import Counters
from ._steps import Borrow, Steps, T, run, run_async


@dataclass(frozen=True)
class Options:
    name: str
    local: int
    pool_size: int
    redis_timeout: float


class _Engine:
    def __init__(self, postgres: object, cache: object, options: Options, pool: type, client: Any) -> None:
        check_options(options.name, options.local)
        if options.pool_size < 1 or options.redis_timeout <= 0:
            raise ConfigError("pool_size and redis_timeout must be above zero")
        if not isinstance(postgres, str | pool):
            raise ConfigError(f"postgres must be a URL or a psycopg_pool.{pool.__name__}")
        if not isinstance(cache, str | client.Redis | client.RedisCluster | None):
            raise ConfigError(f"redis must be a URL, None, or a client from {client.__name__}")
        self._options = options
        self._postgres_source: Any = parse_postgres_url(postgres) if isinstance(postgres, str) else postgres
        self._redis_source: Any = (parse_redis_url(cache) if isinstance(cache, str) else cache) if cache else None
        self.start()
        _engines.add(self)

    def start(self) -> None:
        has_redis = self._redis_source is not None
        self.follower = Follower(self._options.name, self._options.local, Counters(), has_redis=has_redis)


class Engine(_Engine):
    def __init__(self, postgres: object, cache: object, options: Options) -> None:
        super().__init__(postgres, cache, options, ConnectionPool, redis)

    def start(self) -> None:
        super().start()
        self._postgres = Postgres(self._postgres_source, self._options.pool_size)
        self._redis = Breaker(self._redis_source, self._options.redis_timeout)

    def run(self, steps: Steps[T]) -> T:
        return run(steps, self._perform)

    def _perform(self, step: Any) -> Any:
        return self._postgres.perform(step) if type(step) is Borrow else self._redis.perform(step)

    def close(self) -> None:
        self._redis.close()
        self._postgres.close()


class AsyncEngine(_Engine):
    def __init__(self, postgres: object, cache: object, options: Options) -> None:
        super().__init__(postgres, cache, options, AsyncConnectionPool, redis.asyncio)

    def start(self) -> None:
        super().start()
        self._postgres = AsyncPostgres(self._postgres_source, self._options.pool_size)
        self._redis = AsyncBreaker(self._redis_source, self._options.redis_timeout)

    async def run(self, steps: Steps[T]) -> T:
        return await run_async(steps, self._perform)

    async def _perform(self, step: Any) -> Any:
        return await (self._postgres.perform(step) if type(step) is Borrow else self._redis.perform(step))

    async def close(self) -> None:
        await self._redis.close()
        await self._postgres.close()


_engines: weakref.WeakSet[_Engine] = weakref.WeakSet()
_inherited: list[object] = []


def _start_afresh() -> None:
    for engine in _engines:
        # Were they collected, a pool would wait for threads that the child lacks.
        _inherited.append(vars(engine).copy())
        engine.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
