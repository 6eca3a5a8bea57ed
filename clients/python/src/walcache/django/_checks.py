from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connections

from .._errors import ConfigError
from ._settings import read_settings

MIDDLEWARE = "walcache.django.CacheMiddleware"
# These neither read nor write through the ORM.
_MAY_COME_FIRST = {
    "corsheaders.middleware.CorsMiddleware",
    "debug_toolbar.middleware.DebugToolbarMiddleware",
    "django.middleware.gzip.GZipMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
}


def check_settings(**_: Any) -> list[checks.CheckMessage]:
    try:
        given = read_settings()
    except ConfigError as error:
        return [checks.Error(f"The WALCACHE setting cannot be used: {error}.", id="walcache.E001")]
    if given.redis and connections[given.alias].vendor != "postgresql":
        message = f"The database {given.alias!r} is not Postgres, so nothing is cached."
        return [checks.Warning(message, hint='Name the Postgres alias in WALCACHE["DATABASE"].', id="walcache.W001")]
    return []


def check_middleware(**_: Any) -> list[checks.CheckMessage]:
    hint = f'Put "{MIDDLEWARE}" first in MIDDLEWARE.'
    listed = list(settings.MIDDLEWARE)
    if MIDDLEWARE not in listed:
        message = "Without walcache's middleware, requests are not cached and carry no token from one to the next."
        return [checks.Warning(message, hint=hint, id="walcache.W002")]
    return [
        checks.Warning(
            f"{name} comes before walcache's middleware, so a user's next request may not see what it writes.",
            hint=hint,
            id="walcache.W003",
        )
        for name in listed[: listed.index(MIDDLEWARE)]
        if name not in _MAY_COME_FIRST
    ]
