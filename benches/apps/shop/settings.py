import os
from pathlib import Path

import oscar
from oscar.defaults import *  # noqa: F403

_files, _redis = Path(os.environ["SHOP_FILES"]), os.environ["SHOP_REDIS"]

SECRET_KEY = "only for this benchmark"
ALLOWED_HOSTS = ["bench.test"]
SITE_ID = 1
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
ROOT_URLCONF = "shop.urls"
STATIC_URL, MEDIA_URL, MEDIA_ROOT = "/static/", "/media/", _files / "media"
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
AUTHENTICATION_BACKENDS = ["oscar.apps.customer.auth_backends.EmailBackend"]
LOGGING = {"version": 1, "handlers": {"log": {"class": "logging.StreamHandler"}}, "root": {"handlers": ["log"]}}
INSTALLED_APPS = [*oscar.INSTALLED_APPS, "sorl.thumbnail"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "oscar.apps.basket.middleware.BasketMiddleware",
    "django.contrib.flatpages.middleware.FlatpageFallbackMiddleware",
]
_processors = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
    "oscar.apps.search.context_processors.search_form",
    "oscar.apps.checkout.context_processors.checkout",
    "oscar.apps.communication.notifications.context_processors.notifications",
    "oscar.core.context_processors.metadata",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _processors},
    }
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": "app",
        "USER": "app",
        "HOST": "127.0.0.1",
        "PORT": os.environ["SHOP_POSTGRES_PORT"],
        "OPTIONS": {"sslmode": "disable"},
        "ATOMIC_REQUESTS": True,
        "CONN_MAX_AGE": None,
    }
}
CACHES: dict[str, dict[str, object]] = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "TIMEOUT": None}
}
HAYSTACK_CONNECTIONS = {
    "default": {"ENGINE": "haystack.backends.whoosh_backend.WhooshEngine", "PATH": str(_files / "index")}
}
# Whoosh counts facets in Python, which would be most of a page's time.
OSCAR_SEARCH_FACETS: dict[str, dict[str, object]] = {"fields": {}, "queries": {}}

if os.environ["SHOP_LIBRARY"] == "reader":
    INSTALLED_APPS += ["walcache.django"]
    MIDDLEWARE.insert(0, "walcache.django.CacheMiddleware")
    WALCACHE = {"REDIS": _redis}
elif os.environ["SHOP_LIBRARY"] == "cachalot":
    INSTALLED_APPS += ["cachalot"]
    CACHES["cachalot"] = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": _redis}
    CACHALOT_CACHE = "cachalot"
