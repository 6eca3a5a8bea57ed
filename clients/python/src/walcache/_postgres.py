"""Lends out a pool's connections, blocking or async."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq.abc import PGresult
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout

from ._io import T, result_of, run

Params: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
_WAIT_SECONDS = 5


class Link:
    """A connection on which the reader can run queries. It stays with the connection."""

    def __init__(self, connection: Any) -> None:
        self.connection, self.is_ours = connection, False
        self.sessions: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        """What Postgres has told each reader of the session. It is forgotten when anyone else uses the connection."""
        # All of psycopg's I/O passes through `wait`, whichever cursor asks for it.
        self.wait, connection.wait = connection.wait, self._watched_wait

    def _watched_wait(self, steps: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.is_ours:
            self.sessions.clear()
        return self.wait(steps, *args, **kwargs)

    async def execute(self, sql: str, params: Params = None) -> PGresult:
        """Runs one statement, and gives its result unparsed."""
        connection = self.connection
        is_async = isinstance(connection, psycopg.AsyncConnection)
        kind: Any = psycopg.AsyncCursor if is_async else psycopg.Cursor
        if ";" in sql and not params:
            # psycopg would let Postgres run several statements. With a parameter, even an unused one, it refuses them.
            kind = psycopg.AsyncRawCursor if is_async else psycopg.RawCursor
            sql, params = sql if params is None else sql % (), [0]
        # A prepared statement would not survive PgBouncer, nor a change of a column's type.
        result: PGresult = (await result_of(kind(connection).execute(sql, params, prepare=False))).pgresult
        return result

    async def values(self, sql: str, params: Params = None) -> list[str]:
        """The first row as text, untouched by any loader that the application has registered. A null is empty."""
        result = await self.execute(sql, params)
        values = [result.get_value(0, column) if result.ntuples else None for column in range(result.nfields)]
        return [bytes(value or b"").decode(self.connection.info.encoding) for value in values]


Use: TypeAlias = Callable[[Link], Awaitable[T]]


class Postgres:
    def __init__(self, source: Any, size: int, *, is_async: bool) -> None:
        self._pool, self._owns_pool = source, isinstance(source, str)
        self._last_error = ""
        if self._owns_pool:
            driver: Any = psycopg.AsyncConnection if is_async else psycopg.Connection

            async def connect(*args: Any, **kwargs: Any) -> Any:
                """A pool only logs why it cannot connect."""
                try:
                    connection, self._last_error = await result_of(driver.connect(*args, autocommit=True, **kwargs)), ""
                except psycopg.Error as error:
                    self._last_error = str(error)
                    raise
                return connection

            noting = type("Connection", (), {"connect": connect if is_async else lambda *a, **k: run(connect(*a, **k))})
            # A short `reconnect_timeout` keeps the pool's back-off from outlasting an outage.
            options: Any = {"timeout": _WAIT_SECONDS, "reconnect_timeout": _WAIT_SECONDS / 2, "min_size": 0}
            pool: Any = AsyncConnectionPool if is_async else ConnectionPool
            self._pool = pool(source, connection_class=noting, max_size=size, open=False, **options)

    async def borrow(self, use: Use[T], *, may_repeat: bool = True) -> T:
        """`may_repeat` is whether `use` is run again if the connection breaks."""
        connection = await self._connection()
        link = connection._walcache_link = getattr(connection, "_walcache_link", None) or Link(connection)
        autocommit, link.is_ours = connection.autocommit, True
        try:
            if not autocommit:
                await result_of(connection.set_autocommit(True))
            return await use(link)
        except psycopg.OperationalError:
            if not (connection.broken and may_repeat):
                raise
        finally:
            try:
                if not autocommit:
                    await result_of(connection.set_autocommit(False))
            except psycopg.Error:
                # It was interrupted in a transaction, and must not go back in another mode than it came in.
                await result_of(connection.close())
            link.is_ours = False
            await result_of(self._pool.putconn(connection))
        # Postgres may have restarted while the pool's connections were idle.
        await result_of(self._pool.check())
        return await self.borrow(use, may_repeat=False)

    async def _connection(self) -> Any:
        if self._owns_pool and self._pool.closed:
            await result_of(self._pool.open())
        try:
            return await result_of(self._pool.getconn())
        except PoolTimeout as timeout:
            cause = self._last_error or f"all {self._pool.max_size} of the pool's connections are busy"
            raise PoolTimeout(f"{timeout}: {cause}") from None

    async def close(self) -> None:
        if self._owns_pool:
            await result_of(self._pool.close())
