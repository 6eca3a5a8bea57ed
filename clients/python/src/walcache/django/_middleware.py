import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.db import connections
from django.http import HttpRequest, HttpResponseBase

from .._errors import TokenError
from .._freshness import Token
from ._runtime import runtime
from ._scope import Mode, Writes, request_writes


class CacheMiddleware:
    """Lets `GET` and `HEAD` requests read the cache, and hands a token for a user's writes on in a cookie."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        """Gives the response, or under ASGI an awaitable of it."""
        if self._is_async:
            return self._call_async(request)
        with _scope(request) as writes:
            response = self._get_response(request)
            _hand_on(writes, response)
        return response

    async def _call_async(self, request: HttpRequest) -> Any:
        with _scope(request) as writes:
            response = await self._get_response(request)
            if writes.pending or writes.lifetime:
                await sync_to_async(_hand_on)(writes, response)
        return response


def _cookie_name() -> str:
    name = runtime().settings.name
    return "walcache" if name == "walcache" else f"walcache-{name.encode().hex()}"


@contextmanager
def _scope(request: HttpRequest) -> Iterator[Writes]:
    try:
        writes = Writes(Token.parse(request.COOKIES[_cookie_name()]))
    except (KeyError, TokenError):
        writes = Writes()
    outer = request_writes.set(writes)
    try:
        with Mode(request.method in ("GET", "HEAD")):
            yield writes
    finally:
        request_writes.reset(outer)


def _hand_on(writes: Writes, response: HttpResponseBase) -> None:
    if not (writes.pending or writes.lifetime):
        return
    token = runtime().token(connections[runtime().settings.alias], writes)
    if token and writes.lifetime:
        response.set_cookie(
            _cookie_name(),
            str(token),
            max_age=math.ceil(writes.lifetime),
            domain=settings.SESSION_COOKIE_DOMAIN,
            secure=settings.SESSION_COOKIE_SECURE,
            httponly=True,
            samesite=settings.SESSION_COOKIE_SAMESITE or "Lax",
        )
