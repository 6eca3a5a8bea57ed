"""Reads for the fault test through Django's ORM. Each read stands for one request."""

import sys
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import close_old_connections, models
from serving import serve

postgres = urlsplit(sys.argv[1])
database = {"HOST": postgres.hostname, "PORT": postgres.port, "USER": postgres.username, "NAME": postgres.path[1:]}
kept_open = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database, **kept_open}},
    INSTALLED_APPS=["walcache.django"],
    WALCACHE={"REDIS": sys.argv[2]},
)
django.setup()

from walcache.django import cached, stats  # noqa: E402


def model(table, **relations):
    fields = {name: models.IntegerField(primary_key=name == "id") for name in ("id", "team", "shelf")}
    meta = type("Meta", (), {"app_label": "shop", "db_table": table})
    members = {"__module__": __name__, "Meta": meta, "stamp": models.BigIntegerField(), **fields, **relations}
    return type(table, (models.Model,), members)


MODELS = {table: model(table) for table in ("orders", "carts", "prices", "events")}
same_shelf = models.ForeignObject(MODELS["orders"], models.DO_NOTHING, from_fields=["shelf"], to_fields=["shelf"])
MODELS["accounts"] = model("accounts", orders=same_shelf)


def rows_of(kind, objects, value):
    if kind == "stamp":
        try:
            return [{"stamp": objects.get(pk=value).stamp}]
        except objects.model.DoesNotExist:
            return []
    if kind == "members":
        return list(objects.filter(shelf=value).order_by("id").values("id", "stamp"))
    if kind == "summary":
        return [objects.filter(team=value).aggregate(count=models.Count("*"), max=models.Max("stamp"))]
    joined = objects.filter(pk=value).values_list("orders__id", "orders__stamp").order_by("orders__id")
    return [{"id": number, "stamp": stamp} for number, stamp in joined]


def read(kind, table, values, **_):
    close_old_connections()
    with cached():
        return [rows_of(kind, MODELS[table].objects, values[0])]


serve(read, stats)
