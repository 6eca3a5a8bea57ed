"""Sees every statement on a connection, through psycopg's `cursor_factory`, whether the ORM sent it or not."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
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
        self.is_executing = False
        """The connection still looks idle just before a statement is sent."""

    def is_open(self) -> bool:
        return self.is_executing or (not self.has_successor and self._pgconn.transaction_status not in _ENDED)


class Watch:
    """What has been done on one connection. It stays with the connection when that goes back to a pool."""

    def __init__(self, connection: psycopg.Connection[Any], on_altered: Callable[[], None]) -> None:
        self._pgconn, self._on_altered = connection.pgconn, on_altered
        self._writing: _Transaction | None = None
        self._is_altered_for_transaction = self._is_altered = False
        self._is_unsure = False
        """Code has run in Postgres since its settings were last compared with the usual ones."""
        self._differs = False
        self.awaited: str | None = None
        self.result: PGresult | None = None
        """Of the last statement that had `awaited` in it."""

    def has_open_writes(self) -> bool:
        return self._writing is not None and self._writing.is_open()

    def is_altered(self) -> bool:
        """Whether it may answer otherwise than a new connection would."""
        return self._is_unsure or self._differs or self._was_set()

    def needs_comparing(self) -> bool:
        return self._is_unsure and not (self._was_set() or self.has_open_writes())

    def compared(self, *, differs: bool) -> None:
        self._is_unsure, self._differs = False, differs
        if differs:
            self._on_altered()

    def _was_set(self) -> bool:
        return self._is_altered or (self._is_altered_for_transaction and self._pgconn.transaction_status not in _ENDED)

    @contextmanager
    def statement(self, sql: str, params: object) -> Iterator[None]:
        """Surrounds each statement."""
        if self._pgconn.transaction_status == TransactionStatus.IDLE:
            if self._writing:
                self._writing.has_successor = True
            self._writing, self._is_altered_for_transaction = None, False
        may_write, may_set, runs_code, shadows, ends_with_transaction = effects(sql)
        self._is_unsure |= runs_code
        if shadows or (may_set and shapes_results(sql, params)):
            self._is_altered_for_transaction = True
            if not ends_with_transaction:
                self._is_altered = True
                self._on_altered()
        if not may_write:
            yield
            return
        writing = self._writing = self._writing or _Transaction(self._pgconn)
        writing.is_executing = True
        try:
            current_writes().note(writing)
            yield
        finally:
            writing.is_executing = False


def watch_of(connection: psycopg.Connection[Any] | None) -> Watch | None:
    return getattr(connection, "_walcache_watch", None)


def start_watching(connection: Any, on_altered: Callable[[], None]) -> None:
    connection._walcache_watch = Watch(connection, on_altered)
    connection.cursor_factory = _watching(connection.cursor_factory)


@cache
def _watching(base: Any) -> Any:
    class WatchedCursor(base):  # type: ignore[misc]
        def _watched(self, query: Any, params: object) -> AbstractContextManager[None]:
            watch: Watch = self.connection._walcache_watch
            return watch.statement(query if isinstance(query, str) else _text(query, self.connection), params)

        def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
            with self._watched(query, params):
                super().execute(query, params, **options)
            watch: Watch = self.connection._walcache_watch
            if watch.awaited and isinstance(query, str) and watch.awaited in query:
                watch.result = self.pgresult
            return self

        def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
            with self._watched(query, None):
                return super().executemany(query, params_seq, **options)

        def stream(self, query: Any, params: Any = None, **options: Any) -> Iterator[Any]:
            with self._watched(query, params):
                yield from super().stream(query, params, **options)

        @contextmanager
        def copy(self, statement: Any, params: Any = None, **options: Any) -> Iterator[Any]:
            with self._watched(statement, params), super().copy(statement, params, **options) as copy:
                yield copy

    return WatchedCursor


def _text(query: object, connection: psycopg.Connection[Any]) -> str:
    if isinstance(query, Composable):
        return query.as_string(connection)
    # Text that is not understood counts as a write.
    return query.decode(errors="replace") if isinstance(query, bytes) else ""
