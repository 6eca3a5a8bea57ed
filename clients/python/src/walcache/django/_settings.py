from typing import Any, NamedTuple

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from .._errors import ConfigError
from .._follower import check_options
from .._redis import Client
from .._redis_url import RedisUrl, parse_redis_url

_DEFAULTS: dict[str, Any] = {
    "REDIS": None,
    "NAME": "walcache",
    "DATABASE": DEFAULT_DB_ALIAS,
    "LOCAL": 0,
    "REDIS_TIMEOUT": 0.5,
}


class Settings(NamedTuple):
    redis: RedisUrl | Client | None
    name: str
    alias: str
    local: int
    redis_timeout: float


def read_settings() -> Settings:
    given = getattr(settings, "WALCACHE", {})
    if not isinstance(given, dict):
        raise ConfigError('it must be a dict, such as {"REDIS": "redis://cache"}')
    for name in given.keys() - _DEFAULTS.keys():
        raise ConfigError(f"{name!r} is unknown: the settings are {', '.join(_DEFAULTS)}")
    redis, name, alias, local, timeout = (_DEFAULTS | given).values()
    check_options(name, local)
    if not isinstance(redis, str | Client | None):
        raise ConfigError("REDIS must be a URL, a redis-py client or None")
    if not isinstance(alias, str) or alias not in connections:
        raise ConfigError("DATABASE must be an alias in DATABASES")
    if not isinstance(timeout, int | float) or timeout <= 0:
        raise ConfigError("REDIS_TIMEOUT must be a number of seconds above zero")
    source = (parse_redis_url(redis) if isinstance(redis, str) else redis) if redis else None
    return Settings(source, name, alias, local, timeout)
