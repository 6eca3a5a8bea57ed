"""Sees every statement on a connection, through psycopg's `cursor_factory`, whether the ORM sent it or not."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn, PGresult
from psycopg.sql import Composable

from ._effects import effects, shapes_results
from ._scope import current_writes

_ENDED = (TransactionStatus.IDLE, TransactionStatus.UNKNOWN)


class _Transaction:
    """One that may have written. In autocommit mode, each statement is one."""

    def __init__(self, pgconn: PGconn) -> None:
        self._pgconn = pgconn
        self.has_successor = False

    def is_open(self) -> bool:
        return not self.has_successor and self._pgconn.transaction_status not in _ENDED


class Watch:
    """What has been done on one connection. It stays with the connection when that goes back to a pool."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._pgconn = connection.pgconn
        self._writing: _Transaction | None = None
        self._is_altered_for_transaction = self._is_altered = False
        self.awaited: str | None = None
        self.result: PGresult | None = None
        """Of the last statement that had `awaited` in it."""

    def has_open_writes(self) -> bool:
        return self._writing is not None and self._writing.is_open()

    def is_altered(self) -> bool:
        """Whether it may answer otherwise than a new connection would."""
        return self._is_altered or (self._is_altered_for_transaction and self._pgconn.transaction_status not in _ENDED)

    def note(self, sql: str, params: object) -> None:
        """Called before each statement."""
        if self._pgconn.transaction_status == TransactionStatus.IDLE:
            if self._writing:
                self._writing.has_successor = True
            self._writing, self._is_altered_for_transaction = None, False
        may_write, may_set, shadows, ends_with_transaction = effects(sql)
        if shadows or (may_set and shapes_results(sql, params)):
            self._is_altered_for_transaction = True
            self._is_altered |= not ends_with_transaction
        if may_write:
            self._writing = self._writing or _Transaction(self._pgconn)
            current_writes().note(self._writing)


def watch_of(connection: psycopg.Connection[Any] | None) -> Watch | None:
    return getattr(connection, "_walcache_watch", None)


def start_watching(connection: Any) -> None:
    if watch_of(connection) is None:
        connection._walcache_watch = Watch(connection)
        connection.cursor_factory = _watching(connection.cursor_factory)


@cache
def _watching(base: Any) -> Any:
    class WatchedCursor(base):  # type: ignore[misc]
        def _note(self, query: Any, params: object) -> Watch:
            watch: Watch = self.connection._walcache_watch
            watch.note(query if isinstance(query, str) else _text(query, self.connection), params)
            return watch

        def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
            watch = self._note(query, params)
            super().execute(query, params, **options)
            if watch.awaited and isinstance(query, str) and watch.awaited in query:
                watch.result = self.pgresult
            return self

        def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
            self._note(query, None)
            return super().executemany(query, params_seq, **options)

        def stream(self, query: Any, params: Any = None, **options: Any) -> Iterator[Any]:
            self._note(query, params)
            yield from super().stream(query, params, **options)

        @contextmanager
        def copy(self, statement: Any, params: Any = None, **options: Any) -> Iterator[Any]:
            self._note(statement, params)
            with super().copy(statement, params, **options) as copy:
                yield copy

    return WatchedCursor


def _text(query: object, connection: psycopg.Connection[Any]) -> str:
    if isinstance(query, Composable):
        return query.as_string(connection)
    # Text that is not understood counts as a write.
    return query.decode(errors="replace") if isinstance(query, bytes) else ""
