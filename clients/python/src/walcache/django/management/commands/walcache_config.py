"""`manage.py walcache_config`."""

import json
import re
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError
from django.db import connections, models, router

from ..._settings import read_settings

_SECRET = re.compile(r"password|secret|token|api_?key")
# Their equal values have one spelling, as a grouping's must.
_GROUPABLE = re.compile(r"smallint|integer|bigint|uuid|date|text|varchar(\(\d+\))?")
_SECRET_KEYS = {"django_session", "authtoken_token"}


class Command(BaseCommand):
    """Prints the `[tables]` of a walcache.toml. It does not connect to the database."""

    help = "Prints the [tables] of a walcache.toml for these apps, with lookups and groupings from their models."

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Takes app labels."""
        parser.add_argument("labels", nargs="+", metavar="app_label[.Model]")

    def handle(self, *_: Any, **options: Any) -> str:
        """Gives the text to print."""
        database = connections[read_settings().alias]
        tables = {}
        for model in (model for label in options["labels"] for model in _models(label)):
            meta = model._meta
            if meta.managed and not meta.proxy and router.allow_migrate_model(database.alias, model):
                tables[meta.db_table] = "".join(f"{line}\n" for line in _section(meta, database))
        return "\n".join(tables.values())


def _models(label: str) -> list[Any]:
    try:
        if "." not in label:
            return list(apps.get_app_config(label).get_models(include_auto_created=True))
        model = apps.get_model(label)
    except (LookupError, ValueError) as error:
        raise CommandError(str(error)) from None
    return [model, *(field.remote_field.through for field in model._meta.local_many_to_many)]


def _section(meta: Any, database: Any) -> Iterator[str]:
    name = meta.db_table
    if not re.fullmatch(r"[a-z0-9_]+", name):
        name = json.dumps(database.ops.quote_name(name), ensure_ascii=False)
    yield f"[tables.{name}]"
    fields = [field for field in meta.local_concrete_fields if not field.primary_key]
    settings = {
        "lookups": [field.column for field in fields if field.unique],
        "lists": [field.column for field in fields if _is_grouping(field, database) and not meta.auto_created],
    }
    yield from (f"{key} = {json.dumps(columns, ensure_ascii=False)}" for key, columns in settings.items() if columns)
    if meta.db_table in _SECRET_KEYS:
        yield "hash_key = true"
    if secrets := [field.column for field in fields if _SECRET.search(field.column)]:
        yield f"# exclude = {json.dumps(secrets)}  # keeps it out of Redis, but whole objects then come from Postgres"


def _is_grouping(field: Any, database: Any) -> bool:
    if not isinstance(field, models.ForeignKey) or field.unique or getattr(field.target_field, "db_collation", None):
        return False
    return _GROUPABLE.fullmatch(field.db_type(database) or "") is not None
