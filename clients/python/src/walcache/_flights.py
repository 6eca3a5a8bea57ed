"""Lets one of many concurrent callers do the work that all of them need."""

import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from ._io import Io, T

WAIT_SECONDS = 30


class Flight:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.ended: Future[None] = Future()
        self.is_joined = False
        self.result: Any = None
        self.error: Exception | None = None


class Flights:
    def __init__(self, io: Io) -> None:
        self._io = io
        self._running: dict[Hashable, Flight] = {}

    @contextmanager
    def enter(self, key: Hashable) -> Iterator[tuple[Flight, bool]]:
        """Gives the flight for this key, and whether the caller leads it. It ends with its leader's block."""
        own = Flight()
        flight = self._running.setdefault(key, own)
        if flight is not own:
            flight.is_joined = True
            yield flight, False
            return
        try:
            yield flight, True
        finally:
            del self._running[key]
            flight.ended.set_result(None)

    async def share(
        self,
        key: Hashable,
        work: Callable[[], Awaitable[T]],
        *,
        since: float = -math.inf,
        copy: Callable[[T], T] = lambda result: result,
        seconds: float = WAIT_SECONDS,
        shares_errors: bool = True,
    ) -> T:
        """The result or the error of a run of `work` that began at `since` or later."""
        while True:
            with self.enter(key) as (flight, is_leader):
                if is_leader:
                    try:
                        result = await work()
                    except Exception as error:
                        flight.error = error
                        raise
                    flight.result = flight.is_joined and [copy(result)]
                    return result
            await self._io.wait(seconds, flight.ended)
            if not flight.ended.done() or (flight.error and not shares_errors):
                return await work()
            if flight.began >= since and flight.error:
                raise flight.error
            if flight.began >= since and flight.result:
                return copy(flight.result[0])
