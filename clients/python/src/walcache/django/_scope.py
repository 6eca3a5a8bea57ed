"""Whether reads may use the cache here, and whose writes they must reflect."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from asgiref.sync import iscoroutinefunction

from .._freshness import Token

F = TypeVar("F", bound=Callable[..., Any])


class Transaction(Protocol):
    def is_open(self) -> bool: ...


class Writes:
    """Those of one request, or outside requests those of one thread."""

    def __init__(self, token: Token | None = None) -> None:
        self.pending: set[Transaction] = set()
        """Those that have written since the token was taken."""
        self.token = token
        self.needed_until: float | None = None
        """Set once a token has been taken here, rather than brought by a cookie."""
        self.lifetime = 0.0

    def note(self, transaction: Transaction) -> None:
        if transaction not in self.pending:
            # One that is done is enough to call for a token. A worker that only writes would gather them for ever.
            done = [other for other in tuple(self.pending) if not other.is_open()]
            self.pending.difference_update(done[1:])
            self.pending.add(transaction)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.writes = Writes()


_thread = _Thread()
request_writes: ContextVar[Writes | None] = ContextVar("walcache.writes", default=None)
modes: ContextVar[tuple[bool, ...]] = ContextVar("walcache.modes", default=(False,))
"""One for each enclosing block. The last says whether reads may use the cache."""


def current_writes() -> Writes:
    return request_writes.get() or _thread.writes


class Mode:
    """A context manager and a decorator. It holds no state, so threads and tasks can share it."""

    def __init__(self, is_cached: bool) -> None:
        self._is_cached = is_cached

    def __enter__(self) -> None:
        modes.set((*modes.get(), self._is_cached))

    def __exit__(self, *_: object) -> None:
        modes.set(modes.get()[:-1] or (False,))

    def __call__(self, function: F) -> F:
        """Applies the mode to each call of a plain or an async function."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(F, call_async if iscoroutinefunction(function) else call)


def cached() -> Mode:
    """Querysets that are evaluated in this block or decorated function may be served from the cache."""
    return Mode(True)


def uncached() -> Mode:
    """Querysets that are evaluated in this block or decorated function read Postgres."""
    return Mode(False)
