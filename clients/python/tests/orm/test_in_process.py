from django.test import override_settings
from library.models import Book
from shelf import AUTHORS, check_hits

from walcache.django import cached


def test_hits_in_the_process_need_no_redis_and_share_no_value(site, monkeypatch):
    monkeypatch.setattr("walcache._fresh_keys.EXACT_YOUNG_SECONDS", 3600)
    Book.objects.update(details=[1])
    site.catch_up()
    reads = [
        lambda: Book.objects.get(pk=1),
        lambda: Book.objects.filter(author=AUTHORS[0]).first(),
        lambda: Book.objects.filter(price__gt=0).first(),
    ]
    with override_settings(WALCACHE=site.settings | {"ALLOW_STALE": 60}):
        for read in reads:
            check_hits(read)
        with site.redis.frozen(), cached():
            for read in reads:
                read().details.append("mine")
                check_hits(read)
