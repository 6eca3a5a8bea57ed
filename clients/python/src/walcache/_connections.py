"""Finds the Redis servers behind a URL, directly, through Sentinel or in a Cluster, and exchanges commands with them.

A URL gets plain sockets under hiredis's codec. redis-py's clients retry past any timeout on a Cluster, trust the
system's roots beside a given one, and triple the CPU that a read takes.
"""

from binascii import crc_hqx
from bisect import bisect_right
from contextlib import suppress
from typing import Any

from hiredis import Reader, pack_command

from ._io import Io, result_of
from ._redis_url import Command, RedisUrl, Server


class Connections:
    def __init__(self, source: Any, timeout: float, io: Io) -> None:
        """`source` is a URL, or the application's own client."""
        self._source, self._timeout, self._io = source, timeout, io
        self.is_located = not isinstance(source, RedisUrl)
        self.is_cluster = hasattr(source, "get_primaries")
        self._ranges: list[tuple[int, Server]] = []
        """Each server with the first of its slots."""
        self._nodes: list[Server] = []
        self._idle: dict[Server, list[Any]] = {}

    async def send(self, commands: list[Command]) -> list[Any]:
        """An error stands among the replies as an exception."""
        if not (ranges := self._ranges):
            pipeline = self._source.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, NEVER_DECODE=True)
            return list(await result_of(pipeline.execute(raise_on_error=False)))
        if len(ranges) == 1:
            return await self._exchange(ranges[0][1], commands)
        groups: dict[Server, list[int]] = {}
        for number, command in enumerate(commands):
            # Every key ends with its bucket's tag, and any node passes a want on.
            slot = crc_hqx(str(command[1])[-3:-1].encode(), 0) % 16384
            groups.setdefault(ranges[bisect_right(ranges, (slot + 1,)) - 1][1], []).append(number)
        replies: dict[int, Any] = {}
        for server, numbers in groups.items():
            replies.update(zip(numbers, await self._exchange(server, [commands[n] for n in numbers]), strict=True))
        return [replies[number] for number in range(len(commands))]

    async def locate(self) -> None:
        """A Cluster's known nodes are asked too, since those in the URL may be gone."""
        if not isinstance(url := self._source, RedisUrl):
            return
        # A host's name may lead elsewhere by now.
        self.disconnect()
        seeds = [Server(*address, is_sentinel=bool(url.sentinel_name)) for address in url.hosts]
        failure: Exception = ConnectionError("no host in the Redis URL is a primary")
        for seed in dict.fromkeys(seeds + self._nodes):
            try:
                if ranges := await self._ask_for_ranges(url, seed):
                    self._ranges, self.is_located = ranges, True
                    return
            except Exception as error:
                failure = error
        raise failure

    async def _ask_for_ranges(self, url: RedisUrl, server: Server) -> list[tuple[int, Server]]:
        if url.sentinel_name:
            (found,) = await self._exchange(server, [("SENTINEL", "get-master-addr-by-name", url.sentinel_name)])
            if not isinstance(found, list):
                raise ConnectionError(f"Sentinel names no primary {url.sentinel_name!r}")
            server = Server(found[0].decode(), int(found[1]))
        # Any user may send HELLO, unlike INFO.
        (hello,) = await self._exchange(server, [("HELLO", 2)])
        fields = dict(zip(hello[::2], hello[1::2], strict=True)) if isinstance(hello, list) else {}
        self.is_cluster = fields.get(b"mode") == b"cluster"
        if not self.is_cluster:
            return [(0, server)] if len(url.hosts) == 1 or fields.get(b"role") != b"replica" else []
        (slots,) = await self._exchange(server, [("CLUSTER", "SLOTS")])
        if isinstance(slots, Exception):
            raise slots
        nodes = [[Server((host or b"").decode() or server.host, port) for host, port, *_ in each[2:]] for each in slots]
        self._nodes = [node for group in nodes for node in group] or self._nodes
        return sorted((each[0], group[0]) for each, group in zip(slots, nodes, strict=True))

    async def _exchange(self, server: Server, commands: list[Command]) -> list[Any]:
        idle, replies = self._idle.setdefault(server, []), None
        # Redis closes connections that were idle for too long.
        with suppress(IndexError, ConnectionError):
            replies = await _round_trip(connection := idle.pop(), commands)
        if replies is None:
            connection = await self._io.connect(self._source, server, self._timeout), Reader()
            for reply in await _round_trip(connection, self._source.first_commands(server)):
                if isinstance(reply, Exception):
                    connection[0].close()
                    raise PermissionError(f"it refuses the login or the database with {str(reply).partition(' ')[0]}")
            replies = await _round_trip(connection, commands)
        idle.append(connection) if self._idle.get(server) is idle else connection[0].close()
        return replies

    def disconnect(self) -> None:
        """Connections that are in use close when they are done."""
        idle, self._idle = self._idle, {}
        for connections in list(idle.values()):
            with suppress(IndexError):
                while True:
                    connections.pop()[0].close()


async def _round_trip(connection: tuple[Any, Reader], commands: list[Any]) -> list[Any]:
    stream, reader = connection
    replies: list[Any] = []
    try:
        stream.sendall(b"".join(map(pack_command, commands)))
        while len(replies) < len(commands):
            if (reply := reader.gets()) is not False:
                replies.append(reply)
            elif data := await result_of(stream.recv(1 << 16)):
                reader.feed(data)
            else:
                raise ConnectionResetError("Redis closed the connection")
    except BaseException:
        # A reply that was left unread would pass for the next command's.
        stream.close()
        raise
    return replies
