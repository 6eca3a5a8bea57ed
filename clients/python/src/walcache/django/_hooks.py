"""Every part of Django that is replaced. Each replacement calls the original."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from django.db import connections, models
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.models.deletion import Collector
from django.db.models.expressions import RawSQL
from django.db.models.sql.compiler import SQLCompiler
from django.db.models.sql.constants import GET_ITERATOR_CHUNK_SIZE, MULTI, SINGLE
from django.db.models.sql.subqueries import DeleteQuery, InsertQuery, UpdateQuery
from django.db.models.sql.where import ExtraWhere

from ._runtime import runtime
from ._scope import modes, uncached
from ._serve import serve
from ._sources import collecting
from ._watch import start_watching, watch_of

_WRITES = (DeleteQuery, InsertQuery, UpdateQuery)
# These read in order to write, or are asked for the database's present state.
_NEVER_CACHED = {
    Collector: ["collect"],
    models.Model: ["refresh_from_db", "save_base", "validate_constraints", "validate_unique"],
    models.QuerySet: ["get_or_create", "update", "update_or_create"],
}


def _execute_sql(
    original: Any,
    compiler: Any,
    result_type: str = MULTI,
    chunked_fetch: bool = False,
    chunk_size: int = GET_ITERATOR_CHUNK_SIZE,
) -> Any:
    # With server-side cursors turned off, only its size of chunk tells `iterator()` from other reads.
    if (
        modes.get()[-1]
        and result_type in (MULTI, SINGLE)
        and not chunked_fetch
        and chunk_size == GET_ITERATOR_CHUNK_SIZE
    ):
        query, current = compiler.query, runtime()
        if not (isinstance(query, _WRITES) or query.explain_info) and current.serves(compiler.connection):
            return serve(current, compiler, result_type, partial(original, compiler, result_type))
    return original(compiler, result_type, chunked_fetch, chunk_size)


def _get_from_clause(original: Any, compiler: Any) -> Any:
    clause, params = original(compiler)
    if sources := collecting.get():
        sources.note(compiler.query, clause)
    return clause, params


def _raw_as_sql(original: Any, expression: Any, *args: Any, **kwargs: Any) -> Any:
    if sources := collecting.get():
        sources.note_raw(getattr(expression, "sql", ""))
    return original(expression, *args, **kwargs)


def _init_connection_state(original: Any, database: Any) -> None:
    # Later than Django's own time zone and role, and earlier than any receiver of `connection_created`.
    original(database)
    _watch(database)


def _watch(database: Any) -> None:
    if database.connection is not None and runtime().serves(database) and not watch_of(database.connection):
        runtime().note_new_connection(database)
        start_watching(database.connection, runtime().saw_altered.set)


def _replace(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))


@cache
def install() -> None:
    _replace(SQLCompiler, "execute_sql", _execute_sql)
    _replace(SQLCompiler, "get_from_clause", _get_from_clause)
    _replace(RawSQL, "as_sql", _raw_as_sql)
    _replace(ExtraWhere, "as_sql", _raw_as_sql)
    _replace(DatabaseWrapper, "init_connection_state", _init_connection_state)
    for owner, names in _NEVER_CACHED.items():
        for name in names:
            setattr(owner, name, uncached()(getattr(owner, name)))
    for database in connections.all(initialized_only=True):
        _watch(database)
