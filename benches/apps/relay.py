"""A TCP relay on the loopback interface, which can add a delay or look at Postgres's answers."""

import asyncio
import selectors
import statistics
import threading
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import redis
from sandbox import Redis

from repeats import Repeats, Watch


@contextmanager
def relay(port: int, delay: float = 0, repeats: Repeats | None = None) -> Iterator[int]:
    """Gives a port that leads to `port`, and holds what passes for half of `delay` each way."""
    # epoll would round each delay up to a whole millisecond.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())

    async def pump(
        source: asyncio.StreamReader, sink: asyncio.StreamWriter, watch: Callable[[bytes], None] | None
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 20):
                if watch:
                    watch(data)
                loop.call_later(delay / 2, sink.write, data)
                await sink.drain()
        loop.call_later(delay / 2, sink.close)

    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        watch = Watch(repeats) if repeats else None
        sent, received = (watch.from_client, watch.from_server) if watch else (None, None)
        await asyncio.gather(pump(from_client, to_server, sent), pump(from_server, to_client, received))

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        if connections := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.wait(connections, timeout=5))
        loop.close()


def delay_for(round_trip: float) -> float:
    """The delay with which a relay adds that much to a round trip, since it also takes some time itself."""

    def ping(port: int) -> float:
        with redis.Redis("127.0.0.1", port) as client:
            return statistics.median(timeit.repeat(client.ping, number=1, repeat=200))

    def added(delay: float) -> float:
        with relay(server.port, delay) as port:
            return ping(port) - ping(server.port)

    with Redis() as server:
        delay = max(2 * round_trip - added(round_trip), 0)
        print(f"The relays add {added(delay) * 1000:.2f} ms to a round trip.")
    return delay
