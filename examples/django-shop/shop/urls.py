from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from . import views

urlpatterns = [
    path("", views.catalogue),
    path("categories/<slug:slug>", views.category),
    path("products/<int:pk>", views.product),
    path("products/<int:pk>/add", views.add_to_cart),
    path("cart", views.cart),
    path("check-out", views.check_out),
    path("orders", views.orders),
    path("login", LoginView.as_view()),
    path("logout", LogoutView.as_view()),
]
