"""Talks to Redis. After one failure no read waits for it, until a probe in the background finds it back."""

import asyncio
import threading
from contextlib import suppress
from typing import Any, TypeAlias

import redis
import redis.asyncio
from hiredis import pack_command
from redis.backoff import NoBackoff

from ._redis_url import Address, RedisUrl
from ._stats import log
from ._steps import Command, Connect, Read, Write

Client: TypeAlias = redis.Redis | redis.RedisCluster
AsyncClient: TypeAlias = redis.asyncio.Redis | redis.asyncio.RedisCluster
RedisStep: TypeAlias = Connect | Read | Write

PROBE_SECONDS = 0.25
_MAX_ASYNC_CONNECTIONS = 50


class _Link:
    """What the blocking and the async link share. `flavour` is `redis` or `redis.asyncio`, which have like names."""

    def __init__(self, source: object, timeout: float, flavour: Any) -> None:
        self._url = source if isinstance(source, RedisUrl) else None
        self._client: Any = None if self._url else source
        self._timeout, self._flavour = timeout, flavour
        self._is_down = self._is_closed = False
        # Reading again what was last read, unlike PING, proves that the user's rights and the Cluster's slots are back.
        self._probe: list[Command] = []

    def _options(self, url: RedisUrl) -> dict[str, Any]:
        timeouts = {"socket_timeout": self._timeout, "socket_connect_timeout": self._timeout}
        retry = self._flavour.retry.Retry(NoBackoff(), 0)
        return {**url.tls, **timeouts, "retry": retry, "protocol": 2, "max_connections": 10_000}

    def _server(self, url: RedisUrl, address: Address) -> Any:
        options = self._options(url) | url.login | {"db": url.db}
        if url.sentinel_name:
            sentinels = self._flavour.Sentinel(url.hosts, sentinel_kwargs=self._options(url) | url.sentinel_login)
            return sentinels.master_for(url.sentinel_name, **options)
        if url.socket:
            return self._flavour.Redis(unix_socket_path=url.socket, **options)
        return self._flavour.Redis(host=address[0], port=address[1], **options)

    def _cluster(self, url: RedisUrl, address: Address) -> Any:
        return self._flavour.RedisCluster(*address, **self._options(url), **url.login)

    def _pipeline(self, commands: list[Command]) -> Any:
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command, NEVER_DECODE=True)
        return pipeline

    def _trips(self, step: RedisStep, error: Exception) -> bool:
        """Gives whether this error is the one that takes Redis for down."""
        if (
            isinstance(step, Write)
            and isinstance(error, redis.ResponseError)
            and not isinstance(error, redis.ReadOnlyError)
        ):
            log.debug("Redis refused %s: %s", step.command[0], type(error).__name__)
            return False
        if self._is_down or self._is_closed:
            return False
        self._is_down = True
        if isinstance(step, Read):
            self._probe = [command[:2] for command in step.commands]
        # The text of an error from a pipeline quotes its keys.
        cause = error if isinstance(error, redis.ConnectionError | OSError) else type(error).__name__
        log.warning("Redis is unavailable, so reads go to Postgres until it is back: %s", cause)
        return True

    def _is_cluster(self) -> bool:
        return isinstance(self._client, self._flavour.RedisCluster)


def _role(hello: list[Any]) -> str:
    """`cluster`, `master` or `replica`. Any user may send HELLO, unlike INFO."""
    fields = dict(zip(hello[::2], hello[1::2], strict=True))
    return "cluster" if fields.get(b"mode") == b"cluster" else str(fields.get(b"role", b"master").decode())


def _accepts(url: RedisUrl, role: str) -> bool:
    return role == "master" or len(url.hosts) == 1


_NO_PRIMARY = "no host in the Redis URL is a primary"


def _exchange(connection: Any, commands: list[Command]) -> list[Any]:
    try:
        connection.send_packed_command([b"".join(map(pack_command, commands))])
        return [connection.read_response() for _ in commands]
    except BaseException:
        # A reply that was left unread would pass for the next command's.
        connection.disconnect()
        raise


class Link(_Link):
    def __init__(self, source: RedisUrl | Client, timeout: float) -> None:
        super().__init__(source, timeout, redis)
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._idle: list[Any] = []

    def perform(self, step: RedisStep) -> Any:
        if self._is_down:
            return None
        try:
            if self._client is None:
                with self._lock:
                    if self._is_down:
                        return None
                    self._client = self._client or self._connect()
            if isinstance(step, Read):
                return self._read(step.commands)
            return self._client.execute_command(*step.command) if isinstance(step, Write) else self._is_cluster()
        except Exception as error:
            if self._trips(step, error):
                threading.Thread(target=self._recover, name="walcache-redis", daemon=True).start()
            return None

    def _read(self, commands: list[Command]) -> Any:
        if self._url and not self._is_cluster():
            return self._read_directly(commands)
        if len(commands) == 1:
            return [self._client.execute_command(*commands[0], NEVER_DECODE=True)]
        return self._pipeline(commands).execute()

    def _read_directly(self, commands: list[Command]) -> list[Any]:
        """On a connection that stays checked out. redis-py's client and pool would triple the CPU that a read takes."""
        idle = self._idle
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._client.connection_pool.get_connection()
        try:
            return _exchange(connection, commands)
        except redis.ConnectionError:
            # Redis closes connections that were idle for too long. This connects anew.
            return _exchange(connection, commands)
        finally:
            idle.append(connection)

    def _connect(self) -> Any:
        url, failure = self._url, redis.RedisError(_NO_PRIMARY)
        assert url
        for address in url.hosts:
            client = self._server(url, address)
            try:
                role = _role(client.execute_command("HELLO", 2))
                if role != "cluster" and _accepts(url, role):
                    return client
                client.close()
                if role == "cluster":
                    return self._cluster(url, address)
            except redis.RedisError as error:
                client.close()
                failure = error
        raise failure

    def _recover(self) -> None:
        while not self._closing.wait(PROBE_SECONDS):
            with suppress(Exception):
                if self._url:
                    self._disconnect()
                    self._client, self._idle = self._connect(), []
                self._read(self._probe)
                self._is_down = False
                log.info("Redis is back")
                return

    def _disconnect(self) -> None:
        if self._url and self._client:
            with suppress(Exception):
                self._client.close()

    def close(self) -> None:
        self._is_closed = self._is_down = True
        self._closing.set()
        self._disconnect()


class AsyncLink(_Link):
    def __init__(self, source: RedisUrl | AsyncClient, timeout: float) -> None:
        super().__init__(source, timeout, redis.asyncio)
        self._lock = asyncio.Lock()
        self._turns = asyncio.Semaphore(_MAX_ASYNC_CONNECTIONS)
        self._recovery: asyncio.Task[None] | None = None

    async def perform(self, step: RedisStep) -> Any:
        async with self._turns:
            try:
                if not self._client:
                    async with self._lock:
                        if not (self._client or self._is_down):
                            self._client = await self._connect()
                if self._is_down:
                    return None
                if isinstance(step, Read):
                    return await self._read(step.commands)
                return (
                    await self._client.execute_command(*step.command) if isinstance(step, Write) else self._is_cluster()
                )
            except Exception as error:
                if self._trips(step, error):
                    self._recovery = asyncio.create_task(self._recover())
                return None

    async def _read(self, commands: list[Command]) -> Any:
        if len(commands) == 1:
            return [await self._client.execute_command(*commands[0], NEVER_DECODE=True)]
        return await self._pipeline(commands).execute()

    async def _connect(self) -> Any:
        url, failure = self._url, redis.RedisError(_NO_PRIMARY)
        assert url
        for address in url.hosts:
            client = self._server(url, address)
            try:
                role = _role(await client.execute_command("HELLO", 2))
                if role != "cluster" and _accepts(url, role):
                    return client
                await client.aclose()
                if role == "cluster":
                    return await self._cluster(url, address)
            except redis.RedisError as error:
                await client.aclose()
                failure = error
        raise failure

    async def _recover(self) -> None:
        while self._is_down:
            await asyncio.sleep(PROBE_SECONDS)
            with suppress(Exception):
                if self._url:
                    await self._disconnect()
                    self._client = await self._connect()
                await self._read(self._probe)
                self._is_down = False
                log.info("Redis is back")

    async def _disconnect(self) -> None:
        if self._url and self._client:
            with suppress(Exception):
                await self._client.aclose()

    async def close(self) -> None:
        self._is_closed = self._is_down = True
        if self._recovery:
            self._recovery.cancel()
        await self._disconnect()
