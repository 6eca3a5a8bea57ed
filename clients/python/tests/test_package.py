import os
import subprocess
import sys

from sandbox import ROOT


def test_the_wheel_works_outside_the_checkout(site, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--target", tmp_path, ROOT / "clients/python"], check=True)
    assert (tmp_path / "walcache/py.typed").exists()
    site.with_orders()
    script = f"""
import walcache, walcache.django.management.commands.walcache_config
cache = walcache.Cache({site.url!r}, {site.redis.url!r}, name={site.name!r})
print(walcache.__file__, cache.table("orders").get(2)["rank"])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.split() == [str(tmp_path / "walcache/__init__.py"), "-2"]
