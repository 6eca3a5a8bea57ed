"""Fills the shop in bulk. Ids follow from the order of the rows, since every table starts empty."""

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth.hashers import make_password
from haystack import connections
from PIL import Image

from application import PASSWORD
from shop import CUSTOMERS, DEPARTMENTS, ORDERS, PRODUCTS, SHELVES, WORDS


def insert(label: str, rows: Iterable[dict[str, Any]], **shared: Any) -> None:
    model = apps.get_model(label)
    model.objects.bulk_create((model(**row, **shared) for row in rows), batch_size=2000)


def shelf_of(product: int) -> int:
    return DEPARTMENTS + product % (DEPARTMENTS * SHELVES) + 1


products, orders = range(1, PRODUCTS + 1), range(1, ORDERS + 1)
long_ago = datetime(2024, 1, 1, tzinfo=timezone.utc)

customers = ({"username": f"customer{n}", "email": f"customer{n}@example.com"} for n in range(1, CUSTOMERS + 1))
insert("auth.User", customers, password=make_password(PASSWORD))

category: Any = apps.get_model("catalogue.Category")
for department in [category.add_root(name=f"Department {n}") for n in range(DEPARTMENTS)]:
    for n in range(SHELVES):
        department.add_child(name=f"Shelf {n}")

insert("catalogue.ProductClass", [{"name": "Download", "slug": "download", "requires_shipping": False}])
insert("catalogue.ProductAttribute", ({"name": n, "code": n} for n in ("author", "format")), product_class_id=1)
named = ({"title": f"Product {n}", "slug": f"product-{n}", "upc": n, "rating": n % 5 + 1} for n in products)
insert("catalogue.Product", named, product_class_id=1, description="What it is good for. " * 30)
insert("catalogue.ProductCategory", ({"product_id": n, "category_id": shelf_of(n)} for n in products))
for attribute in 1, 2:
    values = ({"product_id": n, "value_text": f"Value {n % 97}"} for n in products)
    insert("catalogue.ProductAttributeValue", values, attribute_id=attribute)
insert("catalogue.ProductRecommendation", ({"primary_id": n, "recommendation_id": n * 31 % 9973 + 1} for n in products))
settings.MEDIA_ROOT.mkdir()
Image.new("RGB", (400, 400)).save(settings.MEDIA_ROOT / "product.jpg")
insert("catalogue.ProductImage", ({"product_id": n} for n in products), original="product.jpg")

insert("partner.Partner", [{"name": "Warehouse", "code": "warehouse"}])
stock = ({"product_id": n, "partner_sku": n, "price": n % 90 + 5} for n in products)
insert("partner.StockRecord", stock, partner_id=1, num_in_stock=1000)

for score in 2, 4, 5:
    reviews = ({"product_id": n, "user_id": (n + score * 1000) % CUSTOMERS + 1} for n in products)
    insert("reviews.ProductReview", reviews, score=score, title="Fine", body="It works. " * 20, status=1)

placed = (
    {"number": n, "user_id": (n - 1) % CUSTOMERS + 1, "date_placed": long_ago + timedelta(hours=n / 4)} for n in orders
)
insert("order.Order", placed, site_id=1, total_incl_tax=20, total_excl_tax=20)
prices = {f"line_price{when}_{tax}_tax": 10 for when in ("", "_before_discounts") for tax in ("incl", "excl")}
for step in 7, 13:
    lines = ({"order_id": n, "product_id": n * step % PRODUCTS + 1, "num_allocated": 0} for n in orders)
    insert("order.Line", lines, title="Product", partner_id=1, unit_price_incl_tax=10, unit_price_excl_tax=10, **prices)

insert("offer.Range", [{"name": "Sale", "slug": "sale"}])
apps.get_model("offer.Range").objects.get().included_categories.add(1)
insert("offer.Condition", [{"range_id": 1, "type": "Count", "value": 2}])
insert("offer.Benefit", [{"range_id": 1, "type": "Percentage", "value": 10}])
insert("offer.ConditionalOffer", [{"name": "Two for less", "slug": "two", "condition_id": 1, "benefit_id": 1}])

# `rebuild_index` would take minutes, with several queries for each product.
search = connections["default"].get_backend()
search.setup()
with search.index.writer() as writer:
    for n in products:
        document = {"id": f"catalogue.product.{n}", "django_ct": "catalogue.product", "django_id": str(n)}
        fields = {"text": f"product word{n % WORDS + 1}", "category": str(shelf_of(n)), "structure": "standalone"}
        writer.add_document(**document, **fields, is_public=True)
