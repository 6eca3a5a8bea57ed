from django.test import override_settings
from library.models import Author, Book, Profile, Tag
from sandbox import until
from shelf import AUTHORS, check_hits, observe

from walcache.django import cached
from walcache.django._runtime import runtime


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


def test_a_page_reads_the_fresh_keys_of_all_its_tables_in_one_trip(site, monkeypatch):
    monkeypatch.setattr("walcache._fresh_keys.EXACT_YOUNG_SECONDS", 3600)
    monkeypatch.setattr("walcache.django._recent.PAUSE_SECONDS", 0)
    counts = [lambda model=model: model.objects.count() for model in (Book, Author, Profile, Tag)]
    for count in counts:
        check_hits(count)
    read, trips = runtime().redis.read, []
    monkeypatch.setattr(runtime().redis, "read", lambda commands: trips.append(commands) or read(commands))

    def takes_few_trips():
        site.sql("update library_account set name = name")
        site.catch_up()
        trips.clear()
        with cached():
            queried = [observe(count)[1] for count in counts]
        # The first read takes the token, by which the second knows that its keys are behind.
        return not any(queried) and len(trips) <= 2

    until(takes_few_trips, 10)
