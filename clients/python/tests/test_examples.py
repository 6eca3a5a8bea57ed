"""The manual's examples and the example shop, as a user would run them."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from http.cookiejar import CookieJar
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psycopg
from sandbox import ENVIRONMENT, ROOT, WALCACHE, Daemon, Process, until

SHOP = ROOT / "examples/django-shop"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_python_page(site, stack):
    site.sql("""
        create table customers (id int primary key, email text unique);
        create table orders (id int primary key, customer_id int, shop_id int, created_at date, cancelled_at date);
        insert into customers values (42, 'someone@example.com'); insert into orders values (1, 42, 7)""")
    stack.enter_context(Daemon(site.url, site.redis.url, "[tables.customers]\n[tables.orders]"))
    names = {"postgres_url": site.url, "redis_url": site.redis.url, "psycopg": psycopg}
    exec("\n".join(examples("python.md")), names)
    with names["cache"] as cache, names["exact"]:
        assert names["several"] == [names["customer"], None] == [names["same"], None]
        assert ([order["id"] for order in names["recent"]], names["totals"]) == ([1], [{"n": 1}])
        assert names["mine"]["email"] == "new@example.com"
        until(lambda: names["customers"].get(42) == names["mine"] and cache.stats()["hits"])
        assert asyncio.run(names["email_of"](42)) == "new@example.com"


def test_the_django_page_and_a_projects_own_tests(postgres, redis_server, stack, tmp_path):
    settings, usage, _ = examples("django.md")
    project = shutil.copytree(SHOP, tmp_path / "project")
    own = (project / "shop/settings.py").read_text().partition("# All that the shop knows")[0]
    (project / "shop/settings.py").write_text(own + settings.replace("redis://cache", redis_server.url + "/3"))
    (project / "shop/tests.py").write_text(OWN_TESTS)
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("create database shop")

    def manage(*arguments):
        environment = ENVIRONMENT | {"DATABASE_URL": postgres.url("shop")}
        command = [sys.executable, "manage.py", *arguments]
        return subprocess.check_output(command, cwd=project, env=environment, text=True, timeout=120)

    manage("shell", "-c", f"from shop.stock import set_up; set_up({str(WALCACHE)!r})")
    config = 'slot = "shop"\n' + manage("walcache_config", f"--walcache={WALCACHE}", "shop", "auth.User", "sessions")
    stack.enter_context(Daemon(postgres.url("shop"), redis_server.url + "/3", config))
    (project / "usage.py").write_text(f"from shop.models import Product\n{usage}\n{AFTER_USAGE}")
    assert manage("shell", "-c", "import usage").endswith("5.50 ['Tea no. 1', 'Tea no. 2', 'Tea no. 3']\n")
    manage("test", "--noinput")


AFTER_USAGE = """
from sandbox import until
until(lambda: cheapest(product.category) and stats()["hits"])
print(price, [found.name for found in cheapest(product.category)])
"""
OWN_TESTS = """
from django.test import TestCase

class Pages(TestCase):
    def test_the_real_databases_rows_are_not_seen(self):
        with self.assertNumQueries(1):
            self.assertEqual(self.client.get("/products/1").status_code, 404)
"""


class Demo(Process):
    stop_signal = signal.SIGTERM

    def __init__(self):
        super().__init__()
        servers = [f"{name}={os.environ[name]}" for name in ["PG_BIN"] if name in os.environ]
        self.command = ["env", f"WALCACHE={WALCACHE}", *servers, sys.executable, SHOP / "demo.py", str(self.port)]


def test_the_shop():
    cookies = CookieJar()
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(cookies))

    def load(path, **form):
        csrf = {"csrfmiddlewaretoken": next((cookie.value for cookie in cookies if cookie.name == "csrftoken"), "")}
        body = urlencode(form | csrf).encode() if form else None
        return browser.open(f"http://127.0.0.1:{demo.port}{path}", body, 60).read().decode()

    with Demo() as demo:
        assert "Log in" in load("/cart")
        assert "Log out demo" in load("/login", username="demo", password="demo")
        for page in "/", "/categories/tea", "/products/1", "/cart", "/orders":
            until(lambda page=page: "Queries that reached Postgres: 0" in load(page))
        for quantity in range(2, 6):
            assert f"{quantity} of Tea no. 1" in load("/products/1/add", submit=1)
        assert "5 of Tea no. 1" in load("/check-out", submit=1)
        assert "Total: 0" in load("/cart")
        url, change = re.search(r'psql (\S+) -c "(.*)"', (demo.folder / "log").read_text()).groups()
        with psycopg.connect(url) as connection:
            connection.execute(change)
        until(lambda: "11.00" in load("/products/1"))
