"""The wheel as users install it, with nothing in reach but what it declares."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from sandbox import ENVIRONMENT, ROOT

READ = """
import importlib.util, sys, time, walcache
assert walcache.__file__.startswith(sys.path[1]) and not importlib.util.find_spec("django")
with walcache.Cache(*sys.argv[1:3], name=sys.argv[3]) as cache:
    while not cache.stats()["hits"]:
        rows = cache.query("select rank from orders where id = 2")
        time.sleep(0.01)
print(rows[0]["rank"])
"""
ORM = """
import sys, time, django, psycopg
from django.conf import settings
database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}
database["OPTIONS"] = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
cache = {"REDIS": sys.argv[2], "NAME": sys.argv[3]}
settings.configure(INSTALLED_APPS=["walcache.django"], DATABASES={"default": database}, WALCACHE=cache)
django.setup()
import walcache.django.management.commands.walcache_config
from django.db import models
from walcache.django import cached, stats

class Order(models.Model):
    rank = models.IntegerField()

    class Meta:
        app_label, db_table = "walcache", "orders"

while not stats()["hits"]:
    with cached():
        order = Order.objects.get(pk=2)
    time.sleep(0.01)
print(order.rank)
"""


def link_requirements(requirements, extra, target):
    """Stands in for pip's downloads, with the copies that the tests' own environment has."""
    for requirement in map(Requirement, requirements or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
            installed = metadata.distribution(requirement.name)
            for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (target / top).exists():
                    (target / top).symlink_to(Path(installed.locate_file(top)))
            link_requirements(installed.requires, next(iter(requirement.extras), ""), target)


def test_the_wheel_works_outside_the_checkout_with_and_without_django(site, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--target", tmp_path, ROOT / "clients/python"], check=True)
    assert (tmp_path / "walcache/py.typed").exists()
    (wheel,) = metadata.distributions(path=[str(tmp_path)])
    site.with_orders()
    for extra, script in ("", READ), ("django", ORM):
        link_requirements([*wheel.requires, "psycopg[binary]"], extra, tmp_path)
        # With -S it has no site-packages.
        command = [sys.executable, "-S", "-c", script, site.url, site.redis.url, site.name]
        environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path)}
        assert subprocess.check_output(command, cwd="/", env=environment, text=True, timeout=60) == "-2\n"
