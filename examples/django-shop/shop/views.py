from collections.abc import Callable
from typing import Any

from django.contrib.auth.decorators import login_required
from django.db import connection, transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from .models import CartItem, Category, Order, OrderLine, Product


def catalogue(request: HttpRequest) -> HttpResponse:
    on_sale = Product.objects.filter(on_sale=True)
    newest = on_sale.select_related("category").order_by("-added", "-pk")[:12]
    return render(request, "shop/catalogue.html", {"products": newest, "count": on_sale.count()})


def category(request: HttpRequest, slug: str) -> HttpResponse:
    found = get_object_or_404(Category, slug=slug)
    products = found.products.filter(on_sale=True).order_by("name")[:20]
    return render(request, "shop/category.html", {"category": found, "products": products})


def product(request: HttpRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Product, pk=pk, on_sale=True)
    return render(request, "shop/product.html", {"product": found, "tags": found.tags.order_by("name")})


@login_required
def cart(request: HttpRequest) -> HttpResponse:
    items = CartItem.objects.filter(user=request.user).select_related("product").order_by("pk")
    total = sum(item.quantity * item.product.price for item in items)
    return render(request, "shop/cart.html", {"items": items, "total": total})


@login_required
def orders(request: HttpRequest) -> HttpResponse:
    placed = Order.objects.filter(user=request.user).order_by("-placed").prefetch_related("lines__product")[:10]
    return render(request, "shop/orders.html", {"orders": placed})


@require_POST
@login_required
def add_to_cart(request: HttpRequest, pk: int) -> HttpResponse:
    item, _ = CartItem.objects.get_or_create(user=request.user, product=get_object_or_404(Product, pk=pk))
    CartItem.objects.filter(pk=item.pk).update(quantity=F("quantity") + 1)
    return redirect("/cart")


@require_POST
@login_required
@transaction.atomic
def check_out(request: HttpRequest) -> HttpResponse:
    items = CartItem.objects.filter(user=request.user).select_related("product").select_for_update(of=["self"])
    if items:
        order = Order.objects.create(user=request.user)
        for item in items:
            OrderLine.objects.create(
                order=order, product=item.product, quantity=item.quantity, price=item.product.price
            )
            item.delete()
    return redirect("/orders")


def navigation(request: HttpRequest) -> dict[str, object]:
    return {"categories": Category.objects.all()}


def count_queries(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Fills in each page's footer, to show the cache at work."""

    def middleware(request: HttpRequest) -> HttpResponse:
        statements = []

        def note(execute: Any, sql: str, *rest: Any) -> Any:
            statements.append(sql)
            return execute(sql, *rest)

        with connection.execute_wrapper(note):
            response = get_response(request)
        response.content = response.content.replace(b"<!--queries-->", b"%d" % len(statements))
        return response

    return middleware
