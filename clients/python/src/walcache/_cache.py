"""The explicit calls, blocking and async."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from ._database import DEFAULT_LOCAL_BYTES
from ._engine import Engine
from ._freshness import Token
from ._io import run
from ._pooled_read import PooledRead
from ._postgres import Params
from ._select import ListSpec
from ._stats import Stats
from ._tables import TableReader
from ._values import Row

Rows: TypeAlias = list[Row]
MaybeRows: TypeAlias = list[Row | None]
Where: TypeAlias = Mapping[str, object] | None
C = TypeVar("C", bound="_BaseCache")


class Table:
    """One table's reads. Each row is a new dict of its cached columns, with the values that psycopg gives."""

    def __init__(self, reader: TableReader) -> None:
        self._reader = reader

    def get(self, key: object) -> Row | None:
        """The row with this primary key, which is a tuple if it has several columns."""
        return self._reader.recall(None, key) or self.get_many([key])[0]

    def get_many(self, keys: Iterable[object]) -> MaybeRows:
        """The rows in the order of their keys, with None for each that does not exist."""
        return run(self._reader.rows(None, keys))

    def get_by(self, lookup: str, value: object) -> Row | None:
        """The row with this value in a unique index, which `lookup` names by itself or by its one column."""
        return self._reader.recall(lookup, value) or self.get_many_by(lookup, [value])[0]

    def get_many_by(self, lookup: str, values: Iterable[object]) -> MaybeRows:
        """As `get_many`, by a unique index."""
        return run(self._reader.rows(lookup, values))

    def list(
        self, where: Where = None, order_by: Sequence[str] = (), limit: int | None = None, offset: int = 0
    ) -> Rows:
        """The rows whose columns equal the values in `where`, in which None asks for null.

        A `-` before a name in `order_by` sorts downwards. The primary key settles ties.
        """
        return run(self._reader.members(ListSpec(where or {}, order_by, limit, offset)))


class AsyncTable:
    """`Table` for asyncio."""

    def __init__(self, reader: TableReader) -> None:
        self._reader = reader

    async def get(self, key: object) -> Row | None:
        """As `Table.get`."""
        return self._reader.recall(None, key) or (await self.get_many([key]))[0]

    async def get_many(self, keys: Iterable[object]) -> MaybeRows:
        """As `Table.get_many`."""
        return await self._reader.rows(None, keys)

    async def get_by(self, lookup: str, value: object) -> Row | None:
        """As `Table.get_by`."""
        return self._reader.recall(lookup, value) or (await self.get_many_by(lookup, [value]))[0]

    async def get_many_by(self, lookup: str, values: Iterable[object]) -> MaybeRows:
        """As `Table.get_many_by`."""
        return await self._reader.rows(lookup, values)

    async def list(
        self, where: Where = None, order_by: Sequence[str] = (), limit: int | None = None, offset: int = 0
    ) -> Rows:
        """As `Table.list`."""
        return await self._reader.members(ListSpec(where or {}, order_by, limit, offset))


class _BaseCache:
    def __init__(
        self,
        postgres: Any,
        redis: Any = None,
        *,
        name: str = "walcache",
        local: int = DEFAULT_LOCAL_BYTES,
        pool_size: int = 10,
        redis_timeout: float = 0.5,
        exact: bool = False,
        allow_stale: float = 0,
    ) -> None:
        """Connects at the first read, and anew after a fork.

        Args:
            postgres: A URL, or your own pool from psycopg_pool.
            redis: A URL, or your own redis-py client. With None, everything is read from Postgres.
            name: The daemon's `name`.
            local: How many bytes of what was read to keep in the process.
            pool_size: The most connections to a Postgres URL.
            redis_timeout: Seconds to wait for a Redis URL before it is taken for down.
            exact: Whether a hit must have every commit that finished before the read began.
            allow_stale: For how many seconds exact reads may use a token again.
        """
        is_async = isinstance(self, AsyncCache)
        self._engine = Engine(postgres, redis, name, local, pool_size, redis_timeout, exact, allow_stale, is_async)
        self._token: Token | None = None

    def after(self: C, token: str | None) -> C:
        """This cache, with reads that reflect every commit before `token`. With a damaged one they read Postgres."""
        view = copy.copy(self)
        view._token = Token.parse(token).combine(self._token) if token else self._token
        return view

    def stats(self) -> Stats:
        """The `hits`, `misses`, and `fallbacks` by reason."""
        return self._engine.database.counters.stats()


class Cache(_BaseCache):
    """Reads from the cache while the daemon keeps it fresh, and otherwise from Postgres. Threads can share one."""

    def table(self, name: str) -> Table:
        """The table `name` or `schema.name`. One that the daemon does not cache is read from Postgres."""
        return Table(TableReader(self._engine, name, self._token))

    def query(self, sql: str, params: Params = None) -> Rows:
        """The rows of one `SELECT` with psycopg's placeholders. The daemon decides whether they may be cached."""
        return run(PooledRead(self._engine, self._token).query(sql, params))

    def token(self) -> str:
        """A token for all that has been committed so far, as text that fits in a cookie."""
        return run(PooledRead(self._engine, None).token_for_caller())

    def close(self) -> None:
        """Closes the connections that it opened. Your own pool and client stay open."""
        run(self._engine.close())

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCache(_BaseCache):
    """`Cache` for asyncio, with async pools and clients. Use it on one event loop."""

    def table(self, name: str) -> AsyncTable:
        """As `Cache.table`."""
        return AsyncTable(TableReader(self._engine, name, self._token))

    async def query(self, sql: str, params: Params = None) -> Rows:
        """As `Cache.query`."""
        return await PooledRead(self._engine, self._token).query(sql, params)

    async def token(self) -> str:
        """As `Cache.token`."""
        return await PooledRead(self._engine, None).token_for_caller()

    async def close(self) -> None:
        """As `Cache.close`."""
        await self._engine.close()

    async def __aenter__(self) -> "AsyncCache":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
