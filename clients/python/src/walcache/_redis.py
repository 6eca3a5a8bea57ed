"""Talks to Redis. No read waits for a write, nor for a Redis that has failed or is slower than Postgres."""

import math
import threading
import time
from contextlib import suppress
from typing import Any

from ._connections import Connections
from ._flights import Flights
from ._io import Io
from ._redis_url import Command
from ._stats import Bypass, Route, log

PROBE_SECONDS = 0.25
RELOCATE_SECONDS = 5.0
MAX_QUEUED_BYTES = 8 << 20
QUICK_SECONDS = 0.010
"""A Redis that answers within this is never slow, however quick Postgres is."""
SLOW_FOR_SECONDS = 1.0


class Redis:
    def __init__(self, source: object, timeout: float, io: Io) -> None:
        self.io, self._timeout, self._connections = io, timeout, Connections(source, timeout, io)
        self._flights, self._lock = Flights(io), threading.Lock()
        self._is_down = self._is_closed = self._is_writing = False
        self._located_at, self._slow_since, self._postgres_seconds = time.monotonic(), math.inf, 0.0
        self._queue: list[Command] = []
        self._queued_bytes = 0

    async def is_cluster(self) -> bool:
        if not (self._connections.is_located or self._is_down):
            try:
                await self._flights.share("locate", self._connections.locate)
            except Exception as error:
                self._trip(error, [])
        if self._is_down:
            raise Bypass(Route.REDIS_DOWN)
        return self._connections.is_cluster

    async def read(self, commands: list[Command]) -> list[Any]:
        """Only an `MGET` has to succeed. A user may lack the right to another command, whose error is its reply."""
        try:
            replies, is_slow = await self._send(commands)
        except Exception as error:
            self._trip(error, commands)
            raise Bypass(Route.REDIS_DOWN) from None
        self._slow_since = min(self._slow_since, time.monotonic()) if is_slow else math.inf
        if is_slow and time.monotonic() - self._slow_since > SLOW_FOR_SECONDS:
            self._trip(TimeoutError("it answers more slowly than Postgres"), commands)
        return replies

    def note_postgres(self, seconds: float) -> None:
        """Tells what a miss took, with any wait for a connection. That is what a hit saves."""
        self._postgres_seconds += (seconds - self._postgres_seconds) / 8

    def write(self, command: Command, size: int) -> None:
        """Sends it in the background. It may be lost or refused."""
        with self._lock:
            if self._is_down or self._queued_bytes + size > MAX_QUEUED_BYTES:
                return
            self._queue.append(command)
            self._queued_bytes += size + 200
            was_writing, self._is_writing = self._is_writing, True
        if not was_writing:
            self.io.spawn(self._drain())

    async def _drain(self) -> None:
        while True:
            with self._lock:
                batch, self._queue, self._queued_bytes = self._queue, [], 0
                self._is_writing = bool(batch)
            if not batch:
                return
            with suppress(Exception):
                replies, _ = await self._send(batch)
                # A demoted primary goes on answering reads, but nobody hears the wants there.
                if (0 in replies and not self._connections.is_cluster) or "READONLY" in str(replies):
                    self.doubt()
            await self.io.wait(0.002)

    def doubt(self) -> None:
        """Looks for the primary again, in the background, since another may have taken its place."""
        if not self._is_down and time.monotonic() - self._located_at > RELOCATE_SECONDS:
            self._located_at = time.monotonic()
            self.io.spawn(self._relocate())

    async def _relocate(self) -> None:
        with suppress(Exception):
            await self._connections.locate()

    async def _send(self, commands: list[Command], *, is_probe: bool = False) -> tuple[list[Any], bool]:
        """Also gives whether Redis was slow. A busy process, which is late to take a reply, cannot tell."""
        await self.io.take_turn()
        try:
            if self._is_down and not is_probe:
                raise ConnectionAbortedError
            began, cpu = time.monotonic(), time.process_time()
            replies = await self._connections.send(commands)
            seconds = time.monotonic() - began
        finally:
            self.io.turns.release()
        for command, reply in zip(commands, replies, strict=True):
            if isinstance(reply, Exception) and command[0] == "MGET":
                raise reply
        return replies, seconds > max(QUICK_SECONDS, self._postgres_seconds, 10 * (time.process_time() - cpu))

    def _trip(self, error: Exception, commands: list[Command]) -> None:
        with self._lock:
            was_down, self._is_down = self._is_down, True
        if not was_down:
            # The rest of an error that Redis sent may quote a key.
            cause = str(error) if isinstance(error, OSError) else str(error).partition(" ")[0]
            log.warning("reads go to Postgres until Redis is back: %s %s", type(error).__name__, cause)
            # Reading again what was last read, unlike PING, proves that the user's rights and the slots are back.
            self.io.spawn(self._recover([command[:2] for command in commands if command[0] == "MGET"]))

    async def _recover(self, probe: list[Command]) -> None:
        while not self._is_closed:
            await self.io.wait(PROBE_SECONDS)
            with suppress(Exception):
                await self._connections.locate()
                if not (await self._send(probe, is_probe=True))[1]:
                    self._is_down, self._slow_since = self._is_closed, math.inf
                    log.info("Redis is back")
                    break

    async def close(self) -> None:
        # A short-lived program's wants would otherwise never be sent.
        deadline = time.monotonic() + self._timeout
        while self._is_writing and time.monotonic() < deadline:
            await self.io.wait(0.002)
        self._is_closed = self._is_down = True
        self.io.cancel_spawned()
        self._connections.disconnect()
