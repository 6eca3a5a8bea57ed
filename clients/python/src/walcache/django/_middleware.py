from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest

from ._scope import Mode


class CacheMiddleware:
    """Lets `GET` and `HEAD` requests read the cache."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._cached, self._uncached = Mode(True)(get_response), Mode(False)(get_response)
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        """Gives the response, or under ASGI an awaitable of it."""
        return (self._cached if request.method in ("GET", "HEAD") else self._uncached)(request)
