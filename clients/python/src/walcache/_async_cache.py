import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from psycopg_pool import AsyncConnectionPool

from ._cache import MaybeRows, Rows
from ._engine import AsyncEngine, Options
from ._freshness import UNCOVERED, Token
from ._queries import query
from ._redis_async import AsyncClient
from ._stats import Stats
from ._steps import Params
from ._tables import TableReader, list_spec
from ._values import Row


class AsyncTable:
    """`Table` for asyncio."""

    def __init__(self, engine: AsyncEngine, reads: TableReader) -> None:
        self._engine, self._reads = engine, reads

    async def get(self, key: object) -> Row | None:
        """As `Table.get`."""
        return self._reads.recall(self._engine.follower, None, key) or (await self.get_many([key]))[0]

    async def get_many(self, keys: Iterable[object]) -> MaybeRows:
        """As `Table.get_many`."""
        return await self._engine.run(self._reads.rows(self._engine.follower, None, keys))

    async def get_by(self, lookup: str, value: object) -> Row | None:
        """As `Table.get_by`."""
        return self._reads.recall(self._engine.follower, lookup, value) or (await self.get_many_by(lookup, [value]))[0]

    async def get_many_by(self, lookup: str, values: Iterable[object]) -> MaybeRows:
        """As `Table.get_many_by`."""
        return await self._engine.run(self._reads.rows(self._engine.follower, lookup, values))

    async def list(
        self,
        where: Mapping[str, object] | None = None,
        order_by: Sequence[str] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """As `Table.list`."""
        spec = list_spec(where, order_by, limit, offset)
        return await self._engine.run(self._reads.members(self._engine.follower, spec))


class AsyncCache:
    """`Cache` for asyncio, with the same arguments. Use it on one event loop."""

    def __init__(
        self,
        postgres: "str | AsyncConnectionPool[Any]",
        redis: str | AsyncClient | None = None,
        *,
        name: str = "walcache",
        local: int = 0,
        pool_size: int = 10,
        redis_timeout: float = 0.5,
    ) -> None:
        self._engine = AsyncEngine(postgres, redis, Options(name, local, pool_size, redis_timeout))
        self._token: Token | None = None

    def table(self, name: str) -> AsyncTable:
        """As `Cache.table`."""
        return AsyncTable(self._engine, TableReader(name, self._token))

    async def query(self, sql: str, params: Params = None) -> Rows:
        """As `Cache.query`."""
        return await self._engine.run(query(self._engine.follower, self._token, sql, params))

    async def token(self) -> str:
        """As `Cache.token`."""
        taken = await self._engine.run(self._engine.follower.token())
        return str(taken[0] if taken else UNCOVERED)

    def after(self, token: str | None) -> "AsyncCache":
        """As `Cache.after`."""
        view = copy.copy(self)
        if given := Token.given(token):
            view._token = given.combine(self._token)
        return view

    def stats(self) -> Stats:
        """As `Cache.stats`."""
        return self._engine.follower.counters.stats()

    async def close(self) -> None:
        """As `Cache.close`."""
        await self._engine.close()

    async def __aenter__(self) -> "AsyncCache":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
