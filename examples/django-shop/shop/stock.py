from decimal import Decimal
from io import StringIO

from django.contrib.auth.models import User
from django.core.management import call_command

from .models import CartItem, Category, Order, OrderLine, Product, Tag


def set_up(walcache: str, products_in_category: int = 25) -> str:
    """Creates and fills the tables, and gives the configuration that the daemon's binary proposes for them."""
    call_command("migrate", verbosity=0)
    tags = Tag.objects.bulk_create(Tag(name=name) for name in ("new", "organic", "handmade"))
    categories = Category.objects.bulk_create(
        Category(slug=name.lower(), name=name) for name in ("Tea", "Cups", "Pots")
    )
    products = Product.objects.bulk_create(
        Product(
            category=category,
            name=f"{category.name} no. {number}",
            description="As good as any, and better than some.",
            price=Decimal("4.50") + number,
        )
        for number in range(1, products_in_category + 1)
        for category in categories
    )
    for number, product in enumerate(products[:30]):
        product.tags.set(tags[number % 3 :])
    user = User.objects.create_user("demo", password="demo")
    for product in products[:3]:
        CartItem.objects.create(user=user, product=product, quantity=1)
        OrderLine.objects.create(
            order=Order.objects.create(user=user), product=product, quantity=2, price=product.price
        )
    return str(call_command("walcache_config", "shop", "auth.User", "sessions", walcache=walcache, stdout=StringIO()))
