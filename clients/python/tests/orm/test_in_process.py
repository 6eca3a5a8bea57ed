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


def test_a_page_checks_its_tables_rows_and_marks_in_one_trip(site, monkeypatch):
    monkeypatch.setattr("walcache._fresh_keys.EXACT_YOUNG_SECONDS", 3600)
    reads = [lambda model=model: model.objects.count() for model in (Author, Profile, Tag)]
    reads += [lambda key=key: Book.objects.only("title").get(pk=key) for key in (1, 2)]
    reads += [lambda author=author: Book.objects.filter(author=author).order_by("pk") for author in AUTHORS[:2]]
    site.sql("update library_book set author_id = %s where id = 3", [AUTHORS[3]])
    send, trips = runtime().redis.read, []
    monkeypatch.setattr(runtime().redis, "read", lambda commands: trips.append(commands) or send(commands))

    def load_after(change):
        site.sql(change)
        site.catch_up()
        expected = [observe(read)[0] for read in reads]
        trips.clear()
        with cached():
            results, queried = zip(*map(observe, reads), strict=True)
        assert list(results) == expected
        return any(queried), len(trips)

    def takes_one_trip():
        for read in reads * 3:
            check_hits(read)
        return load_after("update library_book set pages = coalesce(pages, 0) + 1 where id = 3") == (False, 1)

    for change in """"Heading" = 'new' where id = 1""", f"author_id = '{AUTHORS[1]}' where id = 3":
        # Only a statement that has been outdated takes marks.
        for _ in range(2):
            load_after("update library_book set price = price + 1")
        until(takes_one_trip)
        load_after(f"update library_book set {change}")
