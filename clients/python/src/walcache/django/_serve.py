"""One query of the ORM from start to end: rows or a list, else a query's entry, else the ORM's own execution."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeAlias

from django.core.exceptions import EmptyResultSet
from django.db import Error as DatabaseError
from django.db.models.sql.constants import MULTI
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus

from .._follower import Follower, ManifestCopy
from .._freshness import Token
from .._hit import HitReader
from .._query_entry import Result, Vacancy, entry_hit, identify
from .._relation import Relation
from .._statement import MAX_REMEMBERED
from .._stats import Route, log
from .._steps import Steps
from ._conditions import Uncertain, conditions_of
from ._connection import settle
from ._projection import Projection, project, relation_of, shape_of
from ._rows import Missed, read_rows
from ._runtime import USABLE, Refused, Runtime
from ._scope import current_writes
from ._sources import Sources, collecting, table_entries_of
from ._watch import watch_of

Rows: TypeAlias = list[tuple[Any, ...]]
Outcome: TypeAlias = Rows | Route | Missed | Vacancy

_SNAPSHOT_LEVELS = (IsolationLevel.REPEATABLE_READ, IsolationLevel.SERIALIZABLE)


def serve(runtime: Runtime, compiler: Any, result_type: str, execute: Callable[[], Any]) -> Any:
    """Gives what `execute`, which is the compiler's own `execute_sql`, would give."""
    database, query = compiler.connection, compiler.query
    follower = runtime.follower(database)
    if follower.copy and (refusal := follower.copy.refused.get(query.model)) and not follower.is_due():
        follower.counters.record(refusal, query.model._meta.object_name)
        return execute()
    read = _Read(follower, compiler)
    outcome: Outcome | None = Route.LOCKING
    if not query.select_for_update:
        if not _is_about_to_raise(database):
            settle(runtime, database)
        outcome = _refusal(database, follower.copy)
    if outcome is None:
        try:
            outcome = runtime.run(database, read.from_cache(runtime.token(database, current_writes())))
        except Refused as refused:
            outcome = refused.route
        except EmptyResultSet:
            return execute()
    if isinstance(outcome, list):
        follower.counters.hit()
        if result_type != MULTI:
            return outcome[0][: compiler.col_count] if outcome else None
        rows = (
            [row[: compiler.col_count] for row in outcome] if getattr(compiler, "has_extra_select", False) else outcome
        )
        return [rows] if rows else []

    if read.statement:
        compiler.as_sql = lambda: read.statement
    try:
        if isinstance(outcome, Vacancy):
            result, outcome = _execute_and_store(runtime, follower, database, read.statement[0], outcome, execute)
        else:
            result = execute()
    finally:
        vars(compiler).pop("as_sql", None)
    if isinstance(outcome, Missed):
        outcome = runtime.run(database, outcome.want(sum(map(len, result)) if result_type == MULTI else 1))
    follower.counters.record(outcome, query.model._meta.object_name if query.model else "a query")
    return result


def _is_about_to_raise(database: Any) -> bool:
    return bool(database.needs_rollback or asyncio._get_running_loop())


def _refusal(database: Any, copy: ManifestCopy | None) -> Route | None:
    """Why this connection must not use the cache now."""
    if _is_about_to_raise(database):
        return Route.TRANSACTION
    connection = database.connection
    if connection is None:
        return Route.TRANSACTION if database.in_atomic_block or not database.settings_dict["AUTOCOMMIT"] else None
    watch, status = watch_of(connection), connection.pgconn.transaction_status
    if watch is None or status not in USABLE or watch.has_open_writes() or watch.is_altered():
        return Route.TRANSACTION
    if connection.autocommit and status == TransactionStatus.IDLE:
        return None
    # Django wraps its own writes in such blocks, with the reads that they rest on: `add` and `set`, for one.
    if any(not block.savepoint for block in database.atomic_blocks):
        return Route.TRANSACTION
    if connection.isolation_level in _SNAPSHOT_LEVELS or (copy and not copy.session.is_read_committed):
        return Route.TRANSACTION
    return None


def _execute_and_store(
    runtime: Runtime, follower: Follower, database: Any, sql: str, vacancy: Vacancy, execute: Callable[[], Any]
) -> tuple[Any, Route]:
    database.close_if_health_check_failed()
    database.ensure_connection()
    watch = watch_of(database.connection)
    if watch is None:
        return execute(), Route.TRANSACTION
    watch.awaited = sql
    try:
        result, raw = execute(), watch.result
    finally:
        watch.awaited = watch.result = None
    is_standby = database.connection.info.parameter_status("in_hot_standby") == "on"
    if raw is None or is_standby or _refusal(database, follower.copy):
        return result, Route.TRANSACTION
    return result, runtime.run(database, vacancy.fill(raw, []))


class _Read:
    def __init__(self, follower: Follower, compiler: Any) -> None:
        self._follower, self._compiler, self._database = follower, compiler, compiler.connection
        self.statement: Any = None
        """The SQL and its parameters, if they had to be compiled."""

    def from_cache(self, token: Token | None) -> Steps[Outcome]:
        follower = self._follower
        copy = follower.known()
        if copy is None:
            copy = yield from follower.current()
            if refusal := _refusal(self._database, copy):
                return refusal
        outcome = yield from self._hit(HitReader(follower, copy, token))
        if not isinstance(outcome, list) and follower.is_due():
            yield from follower.current()
        return outcome

    def _hit(self, hit_reader: HitReader) -> Steps[Outcome]:
        model = self._compiler.query.model
        if model is None:
            return Route.NO_TABLE
        copy, table = hit_reader.copy, model._meta.db_table
        relation = (yield from relation_of(copy, self._database, table)) if copy.manifest.tables else None
        if not relation or relation.refusal:
            return copy.refused.setdefault(model, (relation and relation.refusal) or Route.UNMANAGED)
        try:
            return (yield from self._as_rows(hit_reader, relation))
        except (DatabaseError, Refused):
            raise
        except Uncertain:
            pass
        except Exception as error:
            # A loader can raise anything. A fault of the queryset itself recurs when it is compiled.
            log.debug("%s cannot be rebuilt from rows: %s", model._meta.object_name, type(error).__name__)
        return (yield from self._as_query(hit_reader))

    def _as_rows(self, hit_reader: HitReader, relation: Relation) -> Steps[Rows | Missed]:
        compiler, query, copy = self._compiler, self._compiler.query, hit_reader.copy
        conditions = conditions_of(query.where, query.model._meta.db_table, relation, self._database)
        shape = shape_of(query)
        projection: Projection | bool | None = copy.plans.get(shape)
        if projection is False:
            raise Uncertain
        if not isinstance(projection, Projection):
            try:
                projection = yield from project(copy, compiler, relation)
            except Uncertain:
                copy.plans.put(shape, False)
                raise
            copy.plans.put(shape, projection)
        rows = yield from read_rows(hit_reader, relation, projection, conditions, query.low_mark, query.high_mark)
        if isinstance(rows, list):
            vars(compiler).update(projection.state)
        return rows

    def _as_query(self, hit_reader: HitReader) -> Steps[Rows | Route | Vacancy]:
        sources = Sources()
        outer = collecting.set(sources)
        try:
            sql, params = self.statement = self._compiler.as_sql()
        finally:
            collecting.reset(outer)
        if not sql or sources.has_raw_sql:
            return Route.UNMANAGED
        if len(sql) > MAX_REMEMBERED:
            return Route.TOO_LARGE
        table_entries = hit_reader.copy.plans.get(sql)
        if table_entries is None:
            table_entries = yield from table_entries_of(hit_reader.copy, self._database, sql, sources)
            hit_reader.copy.plans.put(sql, table_entries)
        if isinstance(table_entries, Route):
            return table_entries
        # Such a time is most likely `timezone.now()`, whose entry would never be read again. 999,999 ends a year.
        if any(type(param) is datetime and 0 < param.microsecond < 999_999 for param in params):
            return Route.VOLATILE
        identity = identify("django", hit_reader.copy.session, sql, params)
        outcome = (
            identity
            if isinstance(identity, Route)
            else (yield from entry_hit(hit_reader, table_entries, sql, identity))
        )
        return outcome.rows if isinstance(outcome, Result) else outcome
