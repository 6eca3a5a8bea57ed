import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from psycopg_pool import ConnectionPool

from ._engine import Engine, Options
from ._freshness import UNCOVERED, Token
from ._queries import query
from ._redis import Client
from ._stats import Stats
from ._steps import Params
from ._tables import TableReader, list_spec
from ._values import Row

Rows: TypeAlias = list[Row]
MaybeRows: TypeAlias = list[Row | None]


class Table:
    """One table's reads. Each row is a new dict of its cached columns, with the values that psycopg gives."""

    def __init__(self, engine: Engine, reads: TableReader) -> None:
        self._engine, self._reads = engine, reads

    def get(self, key: object) -> Row | None:
        """The row with this primary key, which is a tuple if it has several columns."""
        return self._reads.recall(self._engine.follower, None, key) or self.get_many([key])[0]

    def get_many(self, keys: Iterable[object]) -> MaybeRows:
        """The rows in the order of their keys, with None for each that does not exist."""
        return self._engine.run(self._reads.rows(self._engine.follower, None, keys))

    def get_by(self, lookup: str, value: object) -> Row | None:
        """The row with this value in a unique index, which `lookup` names by itself or by its one column."""
        return self._reads.recall(self._engine.follower, lookup, value) or self.get_many_by(lookup, [value])[0]

    def get_many_by(self, lookup: str, values: Iterable[object]) -> MaybeRows:
        """As `get_many`, by a unique index."""
        return self._engine.run(self._reads.rows(self._engine.follower, lookup, values))

    def list(
        self,
        where: Mapping[str, object] | None = None,
        order_by: Sequence[str] = (),
        limit: int | None = None,
        offset: int = 0,
    ) -> Rows:
        """The rows whose columns equal the values in `where`, in which None asks for null.

        A `-` before a name in `order_by` sorts downwards. The primary key settles ties.
        """
        return self._engine.run(self._reads.members(self._engine.follower, list_spec(where, order_by, limit, offset)))


class Cache:
    """Reads from Redis while the daemon vouches for it, and otherwise from Postgres.

    Make one and share it between threads. It connects at its first read, and anew after a fork.

    Args:
        postgres: A URL, or your own pool.
        redis: A URL, or your own client. With None, everything is read from Postgres.
        name: The daemon's `name`.
        local: How many bytes of what was read to keep in the process.
        pool_size: The most connections to a Postgres URL.
        redis_timeout: Seconds to wait for a Redis URL before it is taken for down.
    """

    def __init__(
        self,
        postgres: "str | ConnectionPool[Any]",
        redis: str | Client | None = None,
        *,
        name: str = "walcache",
        local: int = 0,
        pool_size: int = 10,
        redis_timeout: float = 0.5,
    ) -> None:
        self._engine = Engine(postgres, redis, Options(name, local, pool_size, redis_timeout))
        self._token: Token | None = None

    def table(self, name: str) -> Table:
        """The table `name` or `schema.name`. One that the daemon does not cache is read from Postgres."""
        return Table(self._engine, TableReader(name, self._token))

    def query(self, sql: str, params: Params = None) -> Rows:
        """The rows of a `SELECT` with psycopg's placeholders. They must depend on its tables and parameters alone."""
        return self._engine.run(query(self._engine.follower, self._token, sql, params))

    def token(self) -> str:
        """A token for all that has been committed so far, as text that fits in a cookie."""
        taken = self._engine.run(self._engine.follower.token())
        return str(taken[0] if taken else UNCOVERED)

    def after(self, token: str | None) -> "Cache":
        """This cache, with reads that reflect every commit before `token`. With a damaged one they read Postgres."""
        view = copy.copy(self)
        if given := Token.given(token):
            view._token = given.combine(self._token)
        return view

    def stats(self) -> Stats:
        """The `hits`, `misses`, and `fallbacks` by reason."""
        return self._engine.follower.counters.stats()

    def close(self) -> None:
        """Closes the connections that it opened. Your own pool and client stay open."""
        self._engine.close()

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
