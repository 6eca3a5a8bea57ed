"""A read whose session and token come from the connection that the ORM would use."""

import asyncio
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import psycopg
from django.db.backends.signals import connection_created
from psycopg import IsolationLevel
from psycopg.pq import Format, TransactionStatus

from .._entry_read import Fill
from .._freshness import Epoch, Token
from .._io import T, run
from .._loaders import TIMESTAMPTZ
from .._plans import Plan
from .._postgres import Use
from .._read import Read
from .._session import Session
from .._statement import Statement, bind
from .._stats import Bypass, Route
from ._runtime import Runtime
from ._scope import Request
from ._watch import Watch, watch_of

TOKEN_SECONDS = 0.100
_SNAPSHOT_LEVELS = (IsolationLevel.REPEATABLE_READ, IsolationLevel.SERIALIZABLE)


class OrmRead(Read):
    shares_errors = False

    def __init__(self, runtime: Runtime, wrapper: Any, request: Request) -> None:
        super().__init__(runtime.database(wrapper), None, is_exact=True, allow_stale=runtime.settings.allow_stale)
        self._runtime, self._wrapper, self._request = runtime, wrapper, request
        self._watch: Watch | None = None
        self._usual: Session | None = None
        """Stands in for a connection that is not open."""

    def begin(self) -> Route | None:
        """Brings the connection to the state that the query would find. Gives why it must not use the cache, if so."""
        wrapper = self._wrapper
        # The query is about to raise.
        if wrapper.needs_rollback or asyncio._get_running_loop():
            return Route.TRANSACTION
        if wrapper.execute_wrappers and self._runtime.rewriters.get(_identities(wrapper.execute_wrappers)):
            return Route.UNSUPPORTED
        if wrapper.connection is None and self._may_stay_closed():
            return None
        # Another backend may set a schema for each cursor.
        if wrapper.connection is None or not _is_djangos(type(wrapper)):
            wrapper.cursor().close()
        wrapper.close_if_health_check_failed()
        wrapper.ensure_connection()
        self._watch = watch = watch_of(wrapper.connection)
        if not watch or not watch.sees_statements():
            return Route.SESSION
        connection, status = watch.connection, watch.connection.pgconn.transaction_status
        self.may_join = status == TransactionStatus.IDLE
        if not (self.may_join or status == TransactionStatus.INTRANS) or connection.pgconn.pipeline_status:
            return Route.TRANSACTION
        if watch.has_written or (not connection.autocommit and connection.isolation_level in _SNAPSHOT_LEVELS):
            return Route.TRANSACTION
        # Django wraps its own writes in such blocks, with the reads that they rest on: `add` and `set`, for one.
        if any(not block.savepoint for block in wrapper.atomic_blocks):
            return Route.TRANSACTION
        # If they differ, Django gives each cursor a loader of its own.
        loader = connection.adapters.get_loader(TIMESTAMPTZ, Format.TEXT)
        return None if getattr(loader, "timezone", None) == wrapper.timezone else Route.SESSION

    def _may_stay_closed(self) -> bool:
        """With a token to spare, and no code that could give a new connection a role or a schema, a hit needs none."""
        wrapper, usual = self._wrapper, self.database.usual_session
        if not (usual and self._reusable_token() and self._runtime.usual_login == _login(wrapper)):
            return False
        held = [each() if isinstance(each, weakref.ref) else each for _, each, *_ in connection_created.receivers]
        is_plain = wrapper.settings_dict["AUTOCOMMIT"] and not wrapper.in_atomic_block
        if self.allow_stale() and is_plain and all(map(_is_djangos, filter(None, [type(wrapper), *held]))):
            self._usual = usual
        return self._usual is not None

    def bind(self, sql: Any, params: Any) -> Statement | Route:
        if self._watch:
            inlines = issubclass(self._watch.connection.cursor_factory, psycopg.ClientCursor)
            return bind(sql, params, self._watch.connection if inlines else None)
        binds_on_server = self._wrapper.settings_dict["OPTIONS"].get("server_side_binding") is True
        return bind(sql, params, None if binds_on_server or not self._usual else self._usual.loaders.adapters)

    async def borrow(self, use: Use[T]) -> T:
        self._wrapper.ensure_connection()
        if not (watch := watch_of(self._wrapper.connection)):
            raise Bypass(Route.SESSION)
        with self._wrapper.wrap_database_errors, self.database.questions.guarded(Route.NO_TOKEN, watch):
            return await use(watch)

    async def session(self, epoch: Epoch) -> Session:
        session = self._watch.sessions.get(self.database) if self._watch else self._usual
        if not session or session.epoch != epoch:
            session = await self.borrow(lambda link: self.session_of(link, epoch))
            if self._watch and self._watch.is_unaltered:
                self.database.usual_session, self._runtime.usual_login = session, _login(self._wrapper)
        return session

    def note_hit(self, key: Hashable, plan: Plan) -> None:
        self._runtime.recent_hits.note(key, plan)

    async def recheck(self, key: Hashable) -> bool:
        return self.database.store.get(key) is not None and await self._runtime.recent_hits.recheck(self.database)

    def _reusable_token(self) -> Token | None:
        allow_stale = self.allow_stale()
        since = self.arrived if allow_stale else max(self._request.since, self.arrived - TOKEN_SECONDS)
        return self.database.positions.token(since, allow_stale)

    async def take_token(self) -> Token:
        return self._reusable_token() or await self.borrow(self.database.questions.token)

    def execute_planned(self, execute: Callable[[], T], sql: str, params: Any, fill: Fill | None) -> T:
        """Runs the ORM's own query. The fill is completed only if Postgres was sent that very statement."""
        self._wrapper.ensure_connection()
        self._watch = watch = watch_of(self._wrapper.connection)
        if not watch:
            return execute()
        is_sent = may_store = False

        def is_awaited(sent_sql: Any, sent_params: Any) -> bool:
            nonlocal is_sent, may_store
            if sent_sql is not sql or sent_params is not params:
                statement = self.bind(sql, params)
                if isinstance(statement, Route) or not _are_same(statement, self.bind(sent_sql, sent_params)):
                    return False
            # Only now, since a backend or a wrapper may just have altered the session.
            is_sent, may_store = True, bool(fill and run(fill.begin(self, watch)))
            return True

        watch.is_awaited = is_awaited
        try:
            result, raw = execute(), watch.result
        finally:
            watch.is_awaited = watch.result = None
        if fill and raw and may_store and watch.sessions:
            fill.complete(raw, watch)
        if not is_sent and self._wrapper.execute_wrappers:
            # A hit would skip the wrapper, and so give another answer than a miss.
            self._runtime.rewriters.put(_identities(self._wrapper.execute_wrappers), True)
        return result


def _are_same(one: Statement, other: Statement | Route) -> bool:
    """To Python 1 equals 1.0 and True, so parameters count as the same only if they are the same objects."""
    return not isinstance(other, Route) and one[:2] == other[:2] and [*map(id, one.params)] == [*map(id, other.params)]


def _identities(wrappers: list[Any]) -> tuple[object, ...]:
    return tuple(getattr(wrapper, "__code__", type(wrapper)) for wrapper in wrappers)


def _login(wrapper: Any) -> str:
    return repr((wrapper.settings_dict["USER"], wrapper.settings_dict["OPTIONS"]))


def _is_djangos(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("django.")
