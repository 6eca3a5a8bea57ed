"""TCP relays on the loopback interface: one that adds a delay, and one that looks at Postgres's answers."""

import asyncio
import re
import selectors
import statistics
import threading
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import redis
from sandbox import Redis

Watcher = Callable[[bytes], None]
# Neither the catalog nor walcache's own questions. It suits both Python and Postgres.
APPLICATION_READ = r"^\W*(select|with)(?![\w\W]*(walcache|pg_|pgpool))[\w\W]*\sfrom\s"
_IS_READ = re.compile(APPLICATION_READ.encode(), re.IGNORECASE)


class Repeats:
    """Counts reads, and those whose answer was the same as the last for that statement with those values."""

    def __init__(self) -> None:
        self.reads = self.unchanged = 0
        self._answers: dict[int, int] = {}

    def watchers(self) -> tuple[Watcher, Watcher]:
        """For the two directions of one connection, whose client waits for each answer before it asks again."""
        prepared: dict[bytes, bytes] = {}
        rows: list[bytes] = []
        text = values = b""

        def sent(kind: bytes, body: bytes) -> None:
            nonlocal text, values
            if kind == b"Q":
                text, values = body, b""
            elif kind == b"P":
                name, statement, _ = body.split(b"\0", 2)
                prepared[name] = statement
            elif kind == b"B":
                _, name, values = body.split(b"\0", 2)
                text = prepared[name]

        def received(kind: bytes, body: bytes) -> None:
            nonlocal text
            if kind == b"D":
                rows.append(body)
            elif kind == b"Z":
                if _IS_READ.match(text):
                    key, answer = hash((text, values)), hash(tuple(rows))
                    self.reads += 1
                    self.unchanged += self._answers.get(key) == answer
                    self._answers[key] = answer
                text = b""
                rows.clear()

        # A client's first message has no letter for its kind, so it is given one.
        return _messages(sent, bytearray(b"\0")), _messages(received, bytearray())


def _messages(handle: Callable[[bytes, bytes], None], pending: bytearray) -> Watcher:
    def feed(data: bytes) -> None:
        pending.extend(data)
        while len(pending) >= 5 and len(pending) >= (end := 1 + int.from_bytes(pending[1:5], "big")):
            handle(bytes(pending[:1]), bytes(pending[5:end]))
            del pending[:end]

    return feed


@contextmanager
def relay(port: int, delay: float = 0, repeats: Repeats | None = None) -> Iterator[int]:
    """Gives a port that leads to `port`, and holds what passes for half of `delay` each way."""
    # epoll would round each delay up to a whole millisecond.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())

    async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter, watch: Watcher | None) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 20):
                if watch:
                    watch(data)
                loop.call_later(delay / 2, sink.write, data)
                await sink.drain()
        loop.call_later(delay / 2, sink.close)

    async def serve(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        sent, received = repeats.watchers() if repeats else (None, None)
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
