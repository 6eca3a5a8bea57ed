"""`manage.py walcache_config`."""

import os
import subprocess
from argparse import ArgumentParser
from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.db import connections, router
from psycopg.conninfo import make_conninfo

from ..._settings import read_settings

_TIMEOUT_SECONDS = 300
# The rest of a connection's parameters are psycopg's own, or only tune it.
_LIBPQ_NAMES = "host hostaddr port dbname user password options sslmode sslrootcert sslcert sslkey channel_binding"


class Command(BaseCommand):
    """Prints what `walcache init` proposes for the tables of some apps, so that one set of rules finds secrets."""

    help = "Prints a walcache.toml for these apps' tables, as `walcache init` proposes it. Migrate first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Takes app labels."""
        parser.add_argument("labels", nargs="+", metavar="app_label[.Model]")
        parser.add_argument("--walcache", default="walcache", metavar="PATH", help="the daemon's binary")

    def handle(self, *_: Any, **options: Any) -> str:
        """Gives the text to print."""
        wrapper = connections[read_settings().alias]
        tables = [
            f"--table={wrapper.ops.quote_name(model._meta.db_table)}"
            for label in options["labels"]
            for model in _models(label)
            if model._meta.managed and not model._meta.proxy and router.allow_migrate_model(wrapper.alias, model)
        ]
        if not tables:
            raise CommandError(f"these have no table in the database {wrapper.alias!r}")
        given = wrapper.get_connection_params()
        # The environment keeps the password out of the list of processes.
        conninfo = make_conninfo("", **{name: given[name] for name in _LIBPQ_NAMES.split() if given.get(name)})
        command = [options["walcache"], "init", "--print", *dict.fromkeys(tables)]
        environment = os.environ | {"WALCACHE_POSTGRES": conninfo}
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CommandError(f"walcache cannot be run: install the daemon, or give --walcache ({error})") from None
        if done.returncode:
            raise CommandError(done.stderr.strip())
        return done.stdout


def _models(label: str) -> list[Any]:
    try:
        if "." not in label:
            return list(apps.get_app_config(label).get_models(include_auto_created=True))
        model = apps.get_model(label)
    except (LookupError, ValueError) as error:
        raise CommandError(str(error)) from None
    return [model, *(field.remote_field.through for field in model._meta.local_many_to_many)]
