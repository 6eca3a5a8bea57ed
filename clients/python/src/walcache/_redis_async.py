"""The connection to Redis for asyncio, behind its breaker."""

import asyncio
from contextlib import suppress
from typing import Any, TypeAlias

import redis
import redis.asyncio

from ._breaker import NO_PRIMARY, PROBE_SECONDS, BaseBreaker, RedisStep, accepts, check_primary, role_of
from ._redis_url import RedisUrl
from ._stats import log
from ._steps import Command, Read, Write

AsyncClient: TypeAlias = redis.asyncio.Redis | redis.asyncio.RedisCluster
_MAX_CONNECTIONS = 50


class AsyncBreaker(BaseBreaker):
    def __init__(self, source: RedisUrl | AsyncClient, timeout: float) -> None:
        super().__init__(source, timeout, redis.asyncio)
        self._lock = asyncio.Lock()
        self._turns = asyncio.Semaphore(_MAX_CONNECTIONS)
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
                return await self._write(step.command) if isinstance(step, Write) else self._is_cluster()
            except Exception as error:
                if self._trips(step, error):
                    self._recovery = asyncio.create_task(self._recover())
                return None

    async def _read(self, commands: list[Command]) -> Any:
        if len(commands) == 1:
            return [await self._client.execute_command(*commands[0], NEVER_DECODE=True)]
        return await self._pipeline(commands).execute()

    async def _write(self, command: Command) -> Any:
        if self._doubts_role(await self._client.execute_command(*command)):
            check_primary(await self._client.execute_command("HELLO", 2))

    async def _connect(self) -> Any:
        url, failure = self._url, redis.RedisError(NO_PRIMARY)
        assert url
        for address in url.hosts:
            client = self._server(url, address)
            try:
                self._role = role = role_of(await client.execute_command("HELLO", 2))
                if role != "cluster" and accepts(url, role):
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
