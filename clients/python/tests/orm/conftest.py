import io
from contextlib import ExitStack

import django
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.test import override_settings
from sandbox import WALCACHE
from support import Site

settings.configure(
    SECRET_KEY="tests",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF="library.urls",
    USE_TZ=True,
    TIME_ZONE="Asia/Tokyo",
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    DATABASES={
        alias: {"ENGINE": "django.db.backends.postgresql", "USER": "postgres", "HOST": "127.0.0.1"}
        for alias in ("default", "other")
    },
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "postgres", "sessions")),
        "library",
        "walcache.django",
    ],
    MIDDLEWARE=[
        "walcache.django.CacheMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()


@pytest.fixture(scope="session")
def project(postgres, redis_server):
    with ExitStack() as stack:
        site = Site(postgres, redis_server, stack, "library")
        for alias in connections:
            connections[alias].settings_dict.update(NAME="library", PORT=postgres.port)
        site.settings = {"REDIS": redis_server.url, "NAME": site.name, "REDIS_TIMEOUT": 30}
        stack.enter_context(override_settings(WALCACHE=site.settings))
        stack.callback(connections.close_all)
        call_command("migrate", verbosity=0, run_syncdb=True)
        labels = [f"library.{name}" for name in ("Author", "Profile", "Tag", "Book", "Novel", "Account")]
        labels += ["auth.User", "sessions"]
        config = call_command("walcache_config", *labels, walcache=WALCACHE, stdout=io.StringIO())
        site.sql("create table library_loan (id bigint, due timestamptz)")
        site.start(f"{config}\n[tables.library_loan]\nfull_identity = true\n")
        yield site


@pytest.fixture
def site(project):
    """The project with its books as they were at first, and a new connection."""
    from shelf import stock

    stock()
    with override_settings(WALCACHE=project.settings):
        connections.close_all()
        project.settle()
        yield project
        connections.close_all()
