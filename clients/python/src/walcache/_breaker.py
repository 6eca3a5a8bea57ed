"""Talks to Redis. After one failure no read waits for it, until a probe in the background finds it back."""

import time
from typing import Any, TypeAlias

import redis
import redis.asyncio
from redis.backoff import NoBackoff

from ._redis_url import Address, RedisUrl
from ._stats import log
from ._steps import Command, Connect, Read, Write

RedisStep: TypeAlias = Connect | Read | Write

PROBE_SECONDS = 0.25
ROLE_SECONDS = 5.0


class BaseBreaker:
    """What the blocking and the async breaker share. `flavour` is `redis` or `redis.asyncio`, which have like names."""

    def __init__(self, source: object, timeout: float, flavour: Any) -> None:
        self._url = source if isinstance(source, RedisUrl) else None
        self._client: Any = None if self._url else source
        self._timeout, self._flavour = timeout, flavour
        self._is_down = self._is_closed = False
        # Reading again what was last read, unlike PING, proves that the user's rights and the Cluster's slots are back.
        self._probe: list[Command] = []
        self._role: str | None = None
        self._role_asked = 0.0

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

    def _doubts_role(self, answer: object) -> bool:
        """A demoted primary goes on answering reads. Only that nobody hears the wants gives it away."""
        if answer != 0 or self._role != "master" or time.monotonic() < self._role_asked + ROLE_SECONDS:
            return False
        self._role_asked = time.monotonic()
        return True

    def _is_cluster(self) -> bool:
        return isinstance(self._client, self._flavour.RedisCluster)


def role_of(hello: list[Any]) -> str:
    """`cluster`, `master` or `replica`. Any user may send HELLO, unlike INFO."""
    fields = dict(zip(hello[::2], hello[1::2], strict=True))
    return "cluster" if fields.get(b"mode") == b"cluster" else str(fields.get(b"role", b"master").decode())


def check_primary(hello: list[Any]) -> None:
    if role_of(hello) != "master":
        raise redis.ReadOnlyError


def accepts(url: RedisUrl, role: str) -> bool:
    return role == "master" or len(url.hosts) == 1


NO_PRIMARY = "no host in the Redis URL is a primary"
