"""The application that `INSTALLED_APPS` names."""

from django.apps import AppConfig
from django.core import checks

from ._checks import check_middleware, check_settings


class WalcacheConfig(AppConfig):
    """Hooks into the ORM once the models are loaded."""

    name = "walcache.django"
    label = "walcache"

    def ready(self) -> None:
        """Connects to nothing."""
        from ._hooks import install

        checks.register(check_settings)
        checks.register(check_middleware)
        install()
