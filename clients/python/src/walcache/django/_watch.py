"""Notices every trip that a connection makes to Postgres, whether the ORM sent it or not."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from .._positions import Change
from .._postgres import Link, Params
from ._scope import current_block

_OPEN = (TransactionStatus.INTRANS, TransactionStatus.INERROR, TransactionStatus.ACTIVE)
# By the first word of the command tag, which Postgres gives. Any other may have changed the catalog.
_CHANGES = dict.fromkeys(b"INSERT UPDATE DELETE MERGE COPY".split(), Change.ROWS) | dict.fromkeys(
    b"""SELECT SHOW EXPLAIN SET RESET DISCARD PREPARE DEALLOCATE DECLARE FETCH MOVE CLOSE LOCK LISTEN UNLISTEN NOTIFY
    BEGIN START COMMIT ROLLBACK SAVEPOINT RELEASE""".split(),
    Change.SESSION,
)
_SAVEPOINT = "SAVEPOINT walcache"


class Watch(Link):
    def __init__(self, connection: Any, on_change: Callable[[Change], None]) -> None:
        super().__init__(connection)
        self._on_change = on_change
        self.is_unaltered = True
        self.is_awaited: Callable[[Any, Any], bool] | None = None
        """Set during a planned read. It tells whether a statement and its parameters are that read's."""
        self.result: PGresult | None = None
        self._uncommitted: Change | None = None
        self.has_written = self._is_in_cursor = False
        if isinstance(connection.cursor_factory, type):
            connection.cursor_factory = _watched(connection.cursor_factory)

    def sees_statements(self) -> bool:
        factory = self.connection.cursor_factory
        return isinstance(factory, type) and issubclass(factory, _Watching)

    def _watched_wait(self, steps: Any, *args: Any, **kwargs: Any) -> Any:
        # Were psycopg to rename its steps, these would count as writes, which only costs a question.
        name = getattr(steps, "__name__", "")
        is_end = name in ("_commit_gen", "_rollback_gen")
        if self.is_ours or self._is_in_cursor or name.startswith("_set_") or (is_end and not self._is_open()):
            return self.wait(steps, *args, **kwargs)
        try:
            return self.wait(steps, *args, **kwargs)
        finally:
            self._after_trip(None if is_end else Change.ROWS)

    def send(self, cursor: Any, send: Callable[[], Any], query: Any, params: Any) -> Any:
        is_planned = bool(self.is_awaited and self.is_awaited(query, params))
        change: Change | None = Change.ROWS
        try:
            self._is_in_cursor = True
            answer = send()
            change = None if is_planned else _change_of(getattr(cursor, "_results", None) or [cursor.pgresult])
            # A SELECT can write. Its commit is then past the flush position if the transaction has this setting.
            if change is Change.SESSION and isinstance(query, str) and "synchronous_commit" in query.lower():
                change = Change.ROWS
            self.has_written |= change is not None and change >= Change.ROWS
            if is_planned:
                self.result = cursor.pgresult
            return answer
        finally:
            self._is_in_cursor = False
            self._after_trip(change)

    def _after_trip(self, change: Change | None) -> None:
        if change:
            self.sessions.clear()
            self.is_unaltered, self._uncommitted = False, max(change, self._uncommitted or change)
        if self._uncommitted and not self._is_open():
            # What was set for the transaction has ended with it.
            self._on_change(self._uncommitted)
            self.sessions.clear()
            self._uncommitted, self.has_written = None, False
        if block := current_block.get():
            block.request.since = time.monotonic()

    def _is_open(self) -> bool:
        return self.connection.pgconn.transaction_status in _OPEN

    async def execute(self, sql: str, params: Params = None) -> Any:
        """Runs a query of our own. It neither begins the application's transaction nor, by failing, aborts it."""
        connection, cursor, is_open = self.connection, psycopg.ClientCursor(self.connection), self._is_open()
        would_begin, self.is_ours = not (connection.autocommit or is_open), True
        try:
            if would_begin:
                connection.autocommit = True
            cursor.execute(f"{_SAVEPOINT}; {sql}; RELEASE {_SAVEPOINT}" if is_open else sql, params).nextset()
            return cursor.pgresult
        except psycopg.Error:
            if connection.pgconn.transaction_status == TransactionStatus.INERROR:
                cursor.execute(f"ROLLBACK TO {_SAVEPOINT}; RELEASE {_SAVEPOINT}")
            raise
        finally:
            self.is_ours = False
            try:
                if would_begin:
                    connection.autocommit = False
            except psycopg.Error:
                # In the wrong mode it would commit what the application means to roll back.
                connection.close()


def _change_of(results: Iterable[PGresult | None]) -> Change:
    changes = []
    for result in results:
        word = result and (result.command_status or b"SELECT").partition(b" ")[0]
        # CREATE TABLE AS has the tag of a read, but gives no rows.
        creates = word == b"SELECT" and result and result.status == ExecStatus.COMMAND_OK
        changes.append(Change.CATALOG if creates else _CHANGES.get(word or b"", Change.CATALOG))
    return max(changes)


def watch_of(connection: Any) -> Watch | None:
    return getattr(connection, "_walcache_watch", None)


def start_watching(connection: Any, on_change: Callable[[Change], None]) -> None:
    # A pooling or tracing package may hand out a proxy. A method that it passes on leads to the connection itself.
    real = getattr(getattr(connection, "cancel", None), "__self__", None)
    if isinstance(real, psycopg.Connection) and not watch_of(real):
        real._walcache_watch = Watch(real, on_change)  # type: ignore[attr-defined]


class _Watching:
    __slots__ = ()

    def execute(self: Any, query: Any, params: Any = None, **options: Any) -> Any:
        send = partial(super().execute, query, params, **options)  # type: ignore[misc]
        return self.connection._walcache_watch.send(self, send, query, params)


_WATCHING: dict[type, type] = {
    kind: type("WatchingCursor", (_Watching, kind), {}) for kind in (psycopg.ClientCursor, psycopg.Cursor)
}


def _watched(base: Any) -> Any:
    """A subclass in which ours comes last before psycopg's, so that it sees what any other has made of a statement.

    It is kept on its base, which some packages make anew for each connection, so that the two are freed together.
    """
    if base in _WATCHING or issubclass(base, _Watching):
        return _WATCHING.get(base, base)
    if "_walcache_subclass" not in vars(base):
        beneath = [watching for kind, watching in _WATCHING.items() if issubclass(base, kind)][:1]
        base._walcache_subclass = type(base.__name__, (base, *beneath), {})
    return base._walcache_subclass
