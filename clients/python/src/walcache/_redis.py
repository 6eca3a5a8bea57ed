"""The blocking connection to Redis, behind its breaker."""

import threading
from contextlib import suppress
from typing import Any, TypeAlias

import redis
import redis.asyncio
from hiredis import pack_command

from ._breaker import NO_PRIMARY, PROBE_SECONDS, BaseBreaker, RedisStep, accepts, check_primary, role_of
from ._redis_url import RedisUrl
from ._stats import log
from ._steps import Command, Read, Write

Client: TypeAlias = redis.Redis | redis.RedisCluster


def _exchange(connection: Any, commands: list[Any]) -> list[Any]:
    try:
        connection.send_packed_command([b"".join(map(pack_command, commands))])
        return [connection.read_response() for _ in commands]
    except BaseException:
        # A reply that was left unread would pass for the next command's.
        connection.disconnect()
        raise


class Breaker(BaseBreaker):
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
            return self._write(step.command) if isinstance(step, Write) else self._is_cluster()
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

    def _write(self, command: Command) -> Any:
        if self._doubts_role(self._client.execute_command(*command)):
            check_primary(self._client.execute_command("HELLO", 2))

    def _connect(self) -> Any:
        url, failure = self._url, redis.RedisError(NO_PRIMARY)
        assert url
        for address in url.hosts:
            client = self._server(url, address)
            try:
                self._role = role = role_of(client.execute_command("HELLO", 2))
                if role != "cluster" and accepts(url, role):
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
