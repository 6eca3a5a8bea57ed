"""A django-oscar shop, set up as its manual says, with Whoosh for its search."""

import subprocess
import sys
from pathlib import Path

from sandbox import ENVIRONMENT

from application import PASSWORD, Application, Dice, Request, Site
from web import WebServer

PRODUCTS, CUSTOMERS, ORDERS, DEPARTMENTS, SHELVES, WORDS = 10_000, 5_000, 20_000, 6, 5, 200


def _environment(site: Site) -> dict[str, str]:
    return {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "SHOP_FILES": str(site.files),
        "SHOP_POSTGRES_PORT": str(site.postgres_port),
        "SHOP_REDIS": site.redis_url,
        "SHOP_LIBRARY": site.library,
    }


def _product(number: int) -> str:
    return f"/catalogue/product-{number}_{number}/"


class Shop(Application):
    title = "django-oscar"
    contenders = ("reader", "proxy", "cachalot", "pgpool")
    # CSRF tokens, and the time of day of the page, an order or a review.
    varying = r'name="(csrfmiddlewaretoken" value|created" content)="[^"]+"|\d+(:\d+)* [ap]\.m\.|noon|midnight'

    def load(self, site: Site) -> None:
        for command in ["migrate", "--verbosity=0"], ["shell", "--verbosity=0", "--command=import shop.data"]:
            subprocess.run([sys.executable, "-m", "django", *command], env=ENVIRONMENT | _environment(site), check=True)

    def server(self, site: Site) -> WebServer:
        command = [sys.executable, "-m", "gunicorn", "--no-control-socket", "django.core.wsgi:get_wsgi_application()"]
        server = WebServer(_environment(site), *command)
        server.command += [f"--bind=127.0.0.1:{server.port}"]
        return server

    def log_in(self, user: int) -> list[Request]:
        form = {"login-username": f"customer{user}@example.com", "login-password": PASSWORD, "login_submit": 1}
        page = "/accounts/login/"
        return [Request("", page, user), Request("", page, user, form), Request("", "/accounts/profile/edit/", user)]

    def read(self, dice: Dice) -> Request:
        department, shelf = divmod(dice.popular(DEPARTMENTS * SHELVES) - 1, SHELVES)
        category = f"department-{department}/shelf-{shelf}_{DEPARTMENTS + department * SHELVES + shelf + 1}"
        user = dice.user() if dice.random() < 0.7 else 0
        pages = [
            (50, "product", _product(dice.popular(PRODUCTS))),
            (15, "category", f"/catalogue/category/{category}/?page={dice.popular(3)}"),
            (5, "search", f"/search/?q=word{dice.popular(WORDS)}"),
            (8, "reviews", f"{_product(dice.popular(PRODUCTS))}reviews/"),
        ]
        own = [
            (15, "basket", "/basket/"),
            (8, "orders", "/accounts/orders/"),
            (7, "order", f"/accounts/orders/{user + CUSTOMERS * dice.randrange(ORDERS // CUSTOMERS)}/"),
        ]
        return Request(*dice.weighted(*pages, *(own if user else [])), user)

    def write(self, dice: Dice) -> list[Request]:
        user, product, chance = dice.user(), dice.popular(PRODUCTS), dice.random()
        page = Request("product", _product(product), user)
        if chance < 0.2:
            review = {"title": "Good", "score": dice.randint(1, 5), "body": "As described."}
            return [Request("write", f"{page.path}reviews/add/", user, review), page]
        add = Request("write", f"/basket/add/{product}/", user, {"quantity": 1})
        if chance < 0.7:
            return [add, Request("basket", "/basket/", user)]
        return [add, Request("write", "/checkout/preview/", user, {"action": "place_order"}), page]

    def write_in_sql(self, dice: Dice) -> Request:
        product = dice.popular(PRODUCTS)
        sql = f"update partner_stockrecord set price = price + 1 where product_id = {product}"
        return Request("product", _product(product), dice.user(), sql=sql)
