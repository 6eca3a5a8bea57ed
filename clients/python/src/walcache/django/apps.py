"""The application that `INSTALLED_APPS` names, and its system checks."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db import connections

from .._errors import ConfigError
from ._settings import read_settings

_MIDDLEWARE = "walcache.django.CacheMiddleware"


class WalcacheConfig(AppConfig):
    """Hooks into the ORM once the models are loaded."""

    name = "walcache.django"
    label = "walcache"

    def ready(self) -> None:
        """Connects to nothing."""
        from ._hooks import install

        checks.register(_check)
        install()


def _check(**_: Any) -> list[checks.CheckMessage]:
    try:
        given = read_settings()
    except ConfigError as error:
        return [checks.Error(f"The WALCACHE setting cannot be used: {error}.", id="walcache.E001")]
    if given.redis and connections[given.alias].vendor != "postgresql":
        message = f"The database {given.alias!r} is not Postgres, so nothing is cached."
        return [checks.Warning(message, hint='Name the Postgres alias in WALCACHE["DATABASE"].', id="walcache.W001")]
    if _MIDDLEWARE not in settings.MIDDLEWARE:
        message, hint = "Without its middleware, walcache caches no request.", f'Put "{_MIDDLEWARE}" first.'
        return [checks.Warning(message, hint=hint, id="walcache.W002")]
    return []
