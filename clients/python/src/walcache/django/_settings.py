from typing import Any, NamedTuple

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from .._database import DEFAULT_LOCAL_BYTES, check_options
from .._errors import ConfigError
from .._redis_url import redis_source

_DEFAULTS: dict[str, Any] = {
    "REDIS": None,
    "NAME": "walcache",
    "DATABASE": DEFAULT_DB_ALIAS,
    "LOCAL": DEFAULT_LOCAL_BYTES,
    "REDIS_TIMEOUT": 0.5,
    "ALLOW_STALE": 0,
}


class Settings(NamedTuple):
    redis: object
    name: str
    alias: str
    local: int
    redis_timeout: float
    allow_stale: float


def read_settings() -> Settings:
    given = getattr(settings, "WALCACHE", {})
    if not isinstance(given, dict):
        raise ConfigError('it must be a dict, such as {"REDIS": "redis://cache"}')
    for name in given.keys() - _DEFAULTS.keys():
        raise ConfigError(f"{name!r} is unknown: the settings are {', '.join(_DEFAULTS)}")
    redis, name, alias, local, timeout, allow_stale = (_DEFAULTS | given).values()
    check_options(name, local, allow_stale)
    if not isinstance(alias, str) or alias not in connections:
        raise ConfigError("DATABASE must be an alias in DATABASES")
    if not isinstance(timeout, int | float) or timeout <= 0:
        raise ConfigError("REDIS_TIMEOUT must be a number of seconds above zero")
    return Settings(redis_source(redis, "redis"), name, alias, local, timeout, allow_stale)
