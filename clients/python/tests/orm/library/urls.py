from django.contrib.auth import login, logout
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

from .models import Book


@transaction.atomic
def book(request):
    if request.method == "POST":
        with connection.cursor() as cursor:
            cursor.execute('update library_book set "Heading" = %s where id = 1', [request.POST["title"]])
    return HttpResponse(f"{request.user.username}:{Book.objects.get(pk=1).title}")


async def book_async(request):
    if request.method == "POST":
        await Book.objects.filter(pk=1).aupdate(title=request.POST["title"])
    return HttpResponse((await Book.objects.aget(pk=1)).title)


def shelf(request):
    pages = [Book.objects.only("pages").get(pk=key).pages or 0 for key in range(1, 11)]
    return HttpResponse(str(sum(pages) + sum(Book.objects.filter(pages__gt=n).count() for n in range(10))))


urlpatterns = [
    path("book", book),
    path("async", book_async),
    path("shelf", shelf),
    path("login", lambda request: login(request, User.objects.get_or_create(username="ada")[0]) or HttpResponse()),
    path("logout", lambda request: logout(request) or HttpResponse()),
]
