"""Every part of Django that is replaced. Each replacement calls the original."""

from collections.abc import Callable
from functools import cache, partial, wraps
from types import FunctionType
from typing import Any

from django.apps import apps
from django.core.exceptions import EmptyResultSet
from django.db import connections, models
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.models.deletion import Collector
from django.db.models.signals import class_prepared
from django.db.models.sql.compiler import SQLCompiler
from django.db.models.sql.constants import GET_ITERATOR_CHUNK_SIZE, MULTI, SINGLE
from django.db.models.sql.subqueries import DeleteQuery, InsertQuery, UpdateQuery

from .._io import run
from ._orm_read import OrmRead
from ._runtime import runtime
from ._scope import current_block, uncached
from ._serve import OrmQuery
from ._watch import start_watching

_WRITES = (DeleteQuery, InsertQuery, UpdateQuery)
# These read in order to write, or are asked for the database's present state.
_NEVER_CACHED = {
    Collector: ["collect"],
    models.Model: ["refresh_from_db", "save_base", "validate_constraints", "validate_unique"],
    models.QuerySet: ["update", "update_or_create"],
}


def _execute_sql(
    original: Any,
    compiler: Any,
    result_type: str = MULTI,
    chunked_fetch: bool = False,
    chunk_size: int = GET_ITERATOR_CHUNK_SIZE,
) -> Any:
    block = current_block.get()
    # With server-side cursors turned off, only its size of chunk tells `iterator()` from other reads.
    is_whole_result = result_type in (MULTI, SINGLE) and not chunked_fetch and chunk_size == GET_ITERATOR_CHUNK_SIZE
    if not (block and block.is_cached and is_whole_result and runtime().serves(compiler.connection)):
        return original(compiler, result_type, chunked_fetch, chunk_size)
    if isinstance(compiler.query, _WRITES) or compiler.query.explain_info:
        return original(compiler, result_type)
    try:
        sql, params = compiler.as_sql()
    except EmptyResultSet:
        sql = ""
    if not sql:
        return iter([]) if result_type == MULTI else None
    read = OrmRead(runtime(), compiler.connection, block.request)
    return run(OrmQuery(read, runtime().refused, compiler, partial(original, compiler)).run(sql, params, result_type))


def _init_connection_state(original: Any, wrapper: Any) -> None:
    # Later than Django's own time zone and role, and earlier than any receiver of `connection_created`.
    original(wrapper)
    _watch(wrapper)


def _watch(wrapper: Any) -> None:
    if wrapper.connection is not None and runtime().settings.redis:
        start_watching(wrapper.connection, lambda change: runtime().note(change))


def _keep_own_writers_uncached(sender: type, **_: Any) -> None:
    """A model's own `save` and `delete` read in order to write too."""
    for owner in sender.__mro__:
        for name in "save", "delete":
            method: Any = vars(owner).get(name)
            if type(method) is FunctionType and owner is not models.Model and not hasattr(method, "_walcache_uncached"):
                method = uncached()(method)
                method._walcache_uncached = True
                setattr(owner, name, method)


def _replace(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))


@cache
def install() -> None:
    _replace(SQLCompiler, "execute_sql", _execute_sql)
    _replace(DatabaseWrapper, "init_connection_state", _init_connection_state)
    for owner, names in _NEVER_CACHED.items():
        for name in names:
            setattr(owner, name, uncached()(getattr(owner, name)))
    class_prepared.connect(_keep_own_writers_uncached)
    for model in apps.get_models():
        _keep_own_writers_uncached(model)
    for wrapper in connections.all(initialized_only=True):
        _watch(wrapper)
