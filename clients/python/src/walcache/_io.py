"""The two ways to wait, on threads or on asyncio.

Every read is written once, as a coroutine. Under `Io` nothing that it awaits ever suspends, so `run` needs no loop.
"""

import asyncio
import concurrent.futures
import socket
import threading
import time
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ._redis_url import RedisUrl, Server

T = TypeVar("T")
MAX_REDIS_CONNECTIONS = 32
_TURN_SECONDS = 5


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise TypeError("a blocking reader was given something that needs an event loop")


async def result_of(call: Any) -> Any:
    """For a call that is blocking in one of a library's two classes, and async in the other."""
    return await call if isinstance(call, Awaitable) else call


class Io:
    def __init__(self) -> None:
        self.turns: Any = threading.Semaphore(MAX_REDIS_CONNECTIONS)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        # No thread can start while the interpreter exits.
        with suppress(RuntimeError):
            threading.Thread(target=run, args=(coroutine,), name="walcache", daemon=True).start()

    def cancel_spawned(self) -> None:
        """Threads end by themselves."""

    async def wait(self, seconds: float, future: "concurrent.futures.Future[None] | None" = None) -> None:
        concurrent.futures.wait([future], seconds) if future else time.sleep(seconds)

    async def take_turn(self) -> None:
        if not self.turns.acquire(timeout=_TURN_SECONDS):
            raise TimeoutError("every connection stayed busy")

    async def connect(self, url: RedisUrl, server: Server, timeout: float) -> Any:
        """Gives a stream with a socket's `sendall`, `recv` and `close`."""
        stream = socket.socket(socket.AF_UNIX) if url.socket else socket.create_connection(server[:2], timeout)
        try:
            stream.settimeout(timeout)
            stream.connect(url.socket) if url.socket else stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return url.tls.context.wrap_socket(stream, server_hostname=server.host) if url.tls else stream
        except BaseException:
            stream.close()
            raise


class AsyncIo(Io):
    def __init__(self) -> None:
        self.turns = asyncio.Semaphore(MAX_REDIS_CONNECTIONS)
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    def cancel_spawned(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, seconds: float, future: "concurrent.futures.Future[None] | None" = None) -> None:
        await (asyncio.wait([asyncio.wrap_future(future)], timeout=seconds) if future else asyncio.sleep(seconds))

    async def take_turn(self) -> None:
        await (asyncio.wait_for(self.turns.acquire(), _TURN_SECONDS) if self.turns.locked() else self.turns.acquire())

    async def connect(self, url: RedisUrl, server: Server, timeout: float) -> Any:
        tls = url.tls.context if url.tls else None
        over_tcp = partial(asyncio.open_connection, server.host, server.port, ssl=tls)
        opening = asyncio.open_unix_connection(url.socket) if url.socket else over_tcp()
        return _AsyncStream(*await asyncio.wait_for(opening, timeout), timeout)


class _AsyncStream:
    def __init__(self, incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter, timeout: float) -> None:
        self._incoming, self._timeout = incoming, timeout
        self.sendall, self.close = outgoing.write, outgoing.transport.abort

    async def recv(self, size: int) -> bytes:
        # Unlike `wait_for`, this lets a reply win that came in time while the loop was busy.
        timer = asyncio.get_running_loop().call_later(self._timeout, self._incoming.set_exception, TimeoutError())
        try:
            return await self._incoming.read(size)
        finally:
            timer.cancel()
