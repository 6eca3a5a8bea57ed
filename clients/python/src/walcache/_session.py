"""Asks Postgres about a connection's session and about its WAL position, in one statement."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
import psycopg

from ._freshness import Epoch, Token
from ._loaders import Loaders
from ._memo import Memo
from ._names import quote
from ._positions import Positions
from ._postgres import Link
from ._stats import Bypass, Route, log

_RETRY_SECONDS = 1.0


class Session(NamedTuple):
    epoch: Epoch
    """The one that had been read before Postgres was asked."""
    digest: str
    schemas: tuple[str, ...]
    refusal: Route | None
    loaders: Loaders


class Questions:
    def __init__(self, schema: str, positions: Positions) -> None:
        self._session = f"SELECT {quote(schema)}.session()"
        self._position = f"CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN {quote(schema)}.position() END"
        self._positions, self._loaders, self._failed_at, self._last_failure = positions, Memo(1024), -math.inf, ""

    async def session(self, link: Link, epoch: Epoch, *, with_token: bool) -> Session:
        sent = time.monotonic()
        with self.guarded(Route.NO_TOKEN if with_token else Route.SESSION, link):
            text, *position = await link.values(f"{self._session}, {self._position}" if with_token else self._session)
        answer = msgspec.json.decode(text)
        refusal = answer["refusal"] or (answer["marker"] != epoch.marker and "not_fresh")
        # A transaction with a snapshot of its own would give an old one.
        if position and not refusal:
            self._positions.answered(position[0], sent)
        if not (loaders := self._loaders.get(answer["digest"])):
            self._loaders.put(answer["digest"], loaders := Loaders(link.connection))
        return Session(epoch, answer["digest"], tuple(answer["schemas"]), Route(refusal) if refusal else None, loaders)

    async def token(self, link: Link) -> Token:
        sent = time.monotonic()
        with self.guarded(Route.NO_TOKEN, link):
            (position,) = await link.values(f"SELECT {self._position}")
        if not position:
            raise Bypass(Route.NO_TOKEN)
        return self._positions.answered(position, sent)

    @contextmanager
    def guarded(self, route: Route, link: Link | None = None) -> Iterator[None]:
        """A failure sends reads to Postgres for a moment. That of a broken `link` is for its owner to handle."""
        if time.monotonic() - self._failed_at < _RETRY_SECONDS:
            raise Bypass(route)
        try:
            yield
        except psycopg.Error as error:
            if link and link.connection.closed:
                raise
            # Its context may quote a statement's values.
            cause = error.diag.message_primary or str(error)
            if self._last_failure != cause:
                log.warning("reads go to Postgres until it answers walcache's own query: %s", cause)
            self._failed_at, self._last_failure = time.monotonic(), cause
            raise Bypass(route) from None
