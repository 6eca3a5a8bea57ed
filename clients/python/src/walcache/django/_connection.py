"""Brings a connection to the state that the ORM's own query would find, and learns what that state is."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.db.backends.signals import connection_created

from .._session import SHARED_SETTINGS
from .._steps import borrow, scalar
from ._runtime import Refused, Runtime
from ._watch import watch_of


def settle(runtime: Runtime, database: Any) -> None:
    if _may_be_set_up(runtime, database):
        database.cursor().close()
    watch = watch_of(database.connection)
    if watch and watch.needs_comparing() and (usual := runtime.usual_settings(database)):
        with suppress(Refused):
            read = borrow(lambda connection: scalar(connection, SHARED_SETTINGS))
            watch.compared(differs=runtime.run(database, read, even_if_altered=True) != usual)


def _may_be_set_up(runtime: Runtime, database: Any) -> bool:
    """Whether opening a cursor may run code that sets a role or a schema, which a hit would otherwise skip."""
    if not _is_djangos(type(database)):
        return True
    return database.connection is None and (runtime.saw_altered.is_set() or not all(map(_is_djangos, _receivers())))


def _receivers() -> Iterator[object]:
    for _, held, *_ in tuple(connection_created.receivers):
        if (receiver := held() if isinstance(held, weakref.ref) else held) is not None:
            yield receiver


def _is_djangos(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith("django.")
