"""Whether reads may use the cache here, and how new their token must be."""

import functools
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from asgiref.sync import iscoroutinefunction

F = TypeVar("F", bound=Callable[..., Any])


class Request:
    """The outermost block. The threads and tasks that it starts share it."""

    def __init__(self) -> None:
        self.since = 0.0
        """When its last `cached()` block began, or it last heard from Postgres."""


class Block(NamedTuple):
    is_cached: bool
    request: Request
    outer: "Block | None"


current_block: ContextVar[Block | None] = ContextVar("walcache.block", default=None)


class Mode:
    """A context manager and a decorator. It holds no state, so threads and tasks can share it."""

    def __init__(self, is_cached: bool) -> None:
        self._is_cached = is_cached

    def __enter__(self) -> None:
        outer = current_block.get()
        request = outer.request if outer else Request()
        if self._is_cached:
            request.since = time.monotonic()
        current_block.set(Block(self._is_cached, request, outer))

    def __exit__(self, *_: object) -> None:
        block = current_block.get()
        current_block.set(block.outer if block else None)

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
