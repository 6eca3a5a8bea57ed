"""Runs steps on a connection from a pool."""

from functools import partial
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout

from ._steps import Borrow, Sql, run, run_async

_WAIT_SECONDS = 5


def _pool_options(size: int) -> dict[str, Any]:
    # A short `reconnect_timeout` keeps the pool's back-off from outlasting an outage.
    timeouts = {"timeout": _WAIT_SECONDS, "reconnect_timeout": _WAIT_SECONDS / 2}
    return {"min_size": 0, "max_size": size, "open": False, "kwargs": {"autocommit": True}, **timeouts}


def execute(connection: psycopg.Connection[Any], sql: Sql) -> Any:
    # A prepared statement would not survive PgBouncer, nor a change of a column's type.
    with psycopg.Cursor(connection) as cursor:
        return cursor.execute(sql.text.encode(connection.info.encoding), sql.params, prepare=False).pgresult


async def _execute_async(connection: psycopg.AsyncConnection[Any], sql: Sql) -> Any:
    async with psycopg.AsyncCursor(connection) as cursor:
        await cursor.execute(sql.text.encode(connection.info.encoding), sql.params, prepare=False)
        return cursor.pgresult


class Postgres:
    def __init__(self, source: "str | ConnectionPool[Any]", size: int) -> None:
        self._url = source if isinstance(source, str) else None
        self._pool: ConnectionPool = (
            ConnectionPool(source, **_pool_options(size)) if isinstance(source, str) else source
        )

    def perform(self, step: Borrow, *, may_retry: bool = True) -> Any:
        connection = self._connection()
        autocommit = connection.autocommit
        try:
            connection.autocommit = True
            return run(step.use(connection), partial(execute, connection))
        except psycopg.OperationalError:
            if not (connection.broken and may_retry and step.may_repeat):
                raise
        finally:
            try:
                connection.autocommit = autocommit
            except psycopg.Error:
                # It was interrupted in a transaction, and must not go back in another mode than it came in.
                connection.close()
            self._pool.putconn(connection)
        # Postgres may have restarted while the pool's connections were idle.
        self._pool.check()
        return self.perform(step, may_retry=False)

    def _connection(self) -> psycopg.Connection[Any]:
        if self._url is None:
            return self._pool.getconn()
        try:
            self._pool.open()
            return self._pool.getconn()
        except PoolTimeout:
            # The pool only logs why it cannot connect. This raises it.
            psycopg.connect(self._url).close()
            raise

    def close(self) -> None:
        if self._url is not None:
            self._pool.close()


class AsyncPostgres:
    def __init__(self, source: "str | AsyncConnectionPool[Any]", size: int) -> None:
        self._url = source if isinstance(source, str) else None
        self._pool: AsyncConnectionPool = (
            AsyncConnectionPool(source, **_pool_options(size)) if isinstance(source, str) else source
        )

    async def perform(self, step: Borrow, *, may_retry: bool = True) -> Any:
        connection = await self._connection()
        autocommit = connection.autocommit
        try:
            await connection.set_autocommit(True)
            return await run_async(step.use(connection), partial(_execute_async, connection))
        except psycopg.OperationalError:
            if not (connection.broken and may_retry and step.may_repeat):
                raise
        finally:
            try:
                await connection.set_autocommit(autocommit)
            except psycopg.Error:
                await connection.close()
            await self._pool.putconn(connection)
        await self._pool.check()
        return await self.perform(step, may_retry=False)

    async def _connection(self) -> psycopg.AsyncConnection[Any]:
        if self._url is None:
            return await self._pool.getconn()
        try:
            await self._pool.open()
            return await self._pool.getconn()
        except PoolTimeout:
            await (await psycopg.AsyncConnection.connect(self._url)).close()
            raise

    async def close(self) -> None:
        if self._url is not None:
            await self._pool.close()
