import asyncio
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.postgres.search import SearchVector
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connection, transaction
from django.db.models import Count, F, Func, IntegerField, OuterRef, Subquery, Sum, signals
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now
from django.utils import timezone
from library.models import Account, Author, Book, BookByTitle, Loan, Note, Novel, Profile, Tag
from sandbox import until
from shelf import AUTHORS, TIMES, check_hits, observe

from walcache.django import cached, stats, uncached

books = Book.objects
FROM_ROWS = [
    lambda: books.defer("details").get(pk=1),
    lambda: books.only("added").get(pk=1, added__lt=timezone.now()),
    lambda: books.only("added").filter(pk=2, added__gte=timezone.now()).first(),
    lambda: books.only("author").get(pk=1).author.mentor,
    lambda: Account.objects.values("name").get(pk=1),
    lambda: Tag.objects.filter(pk="a:b"),
]
FROM_ENTRIES = [
    lambda: books.get(pk=99),
    lambda: books.get(pk=1, added__lt=timezone.now()),
    lambda: books.get(pk=1, pages__isnull=False),
    lambda: books.get_or_create(pk=1),
    lambda: sorted(books.in_bulk([3, 1]).items()),
    lambda: books.filter(pk__in=[1, 2, 10]).order_by("-pk").prefetch_related("author"),
    lambda: books.select_related("author__mentor").only("title", "author").get(pk=2),
    lambda: Novel.objects.get(pk=4),
    lambda: Author.objects.get(name="Ada"),
    lambda: Account.objects.get(pk=1),
    lambda: Author.objects.get(pk=AUTHORS[0]).books.order_by("-added", "pk").select_related("author")[1:20],
    lambda: BookByTitle.objects.filter(author=AUTHORS[0], editor=None).values_list("title", "details"),
    lambda: books.extra(select={"one": "1"}, where=["pages > 0"]).order_by("pk"),
    lambda: books.annotate(one=RawSQL("%s", [1])).order_by("pk"),
    lambda: books.filter(price__gt=1, tags="new").order_by("pk").prefetch_related("tags"),
    lambda: books.filter(author__in=Author.objects.filter(born=None)).count(),
    lambda: books.annotate(born=Subquery(Author.objects.filter(pk=OuterRef("author")).values("born"))).get(pk=1),
    lambda: books.select_related("editor", "author__profile").order_by("pk"),
    lambda: books.values("author__name").annotate(n=Count("tags")).order_by(F("author__name").desc(nulls_last=True)),
    lambda: books.values("title").union(Author.objects.values("name")).order_by("title"),
    lambda: books.annotate(words=SearchVector("title")).filter(words="birch", added__year=2026).exists(),
    lambda: books.distinct().filter(added__gte=TIMES[1])[:3].count(),
    lambda: Profile.objects.get(pk=1),
]


def test_every_kind_of_queryset_hits_and_follows_writes_from_outside(site):
    for change in [
        "select",
        'update library_book set "Heading" = "Heading" || \'!\', price = 31 - price',
        "update library_author set born = case when born is null then date '2000-01-01' end",
        "delete from library_book_tags where book_id < 6; update library_profile set motto = 'back'",
    ]:
        site.sql(change)
        for read in FROM_ROWS + FROM_ENTRIES:
            check_hits(read)


def test_a_get_by_primary_key_is_served_from_the_row_that_the_daemon_rewrites(site, patient):
    for read in FROM_ROWS:
        check_hits(read)
    site.sql("update library_book set pages = 7; update library_author set born = null")
    site.sql("update library_account set name = 'bo'; update library_tag set name = name")
    site.catch_up()
    expected = [(observe(read)[0], False) for read in FROM_ROWS]
    with cached():
        assert [observe(read) for read in FROM_ROWS] == expected


def test_a_queryset_outlives_changes_to_other_rows(site):
    def read():
        return books.filter(author=AUTHORS[0]).select_related("author").order_by("pk")

    def survives():
        check_hits(read)
        site.sql("update library_book set pages = 1 where author_id <> %s", [AUTHORS[0]])
        site.sql("update library_author set born = born + 1 where id = %s", [AUTHORS[3]])
        site.catch_up()
        with cached():
            return not observe(read)[1]

    until(survives)


class OwnSubquery(Func):
    template = "(SELECT count(*) FROM library_note)"
    output_field = IntegerField()


def opted_out():
    with uncached():
        return books.get(pk=1)


NEVER_CACHED = {
    "uncached": opted_out,
    "select_for_update": lambda: books.select_for_update().get(pk=1),
    "refresh_from_db": lambda: Book(pk=1).refresh_from_db(),
    "validate_unique": lambda: Author(name="new").validate_unique(),
    "many-to-many set": lambda: Book(pk=3).tags.set([]),
    "a model's own save": lambda: Profile(pk=1, author_id=AUTHORS[0], motto="onward").save(),
    "raw": lambda: list(books.raw("select * from library_book")),
    "Now": lambda: books.filter(added__lt=Now()),
    "random order": lambda: books.order_by("?"),
    "iterator": lambda: list(books.iterator()),
    "explain": lambda: books.explain(),
    "another alias": lambda: books.using("other").get(pk=1),
    "a table outside the manifest": lambda: Note.objects.get(pk=1),
    "a subquery on it": lambda: books.filter(pk__in=Note.objects.values("book")),
    "a sort by it": lambda: books.order_by("note__id"),
    "an expression's own FROM": lambda: books.annotate(notes=OwnSubquery()),
    "an unknown function": lambda: books.annotate(n=Func("pk", function="count_notes", output_field=IntegerField())),
}


def test_some_reads_always_ask_postgres(site):
    site.sql("create or replace function count_notes(bigint) returns int return (select count(*) from library_note)")
    check_hits(lambda: books.get(pk=1))
    check_hits(lambda: Author.objects.get(pk=AUTHORS[0]))
    hits = stats()["hits"]
    for name, read in [*NEVER_CACHED.items()] * 3:
        site.catch_up()
        with cached(), transaction.atomic():
            observe(read)
        assert stats()["hits"] == hits, name


def test_a_refused_statement_is_counted_and_hits_once_it_is_allowed(site, monkeypatch):
    def read():
        return books.annotate(n=Func("pk", function="twice", output_field=IntegerField())).get(pk=2).n

    site.sql("create function twice(bigint) returns bigint language plpgsql as 'begin return 2 * $1; end'")
    with cached():
        until(lambda: read() and stats()["fallbacks"]["volatile"] >= 3)
    site.sql("alter function twice immutable")
    monkeypatch.setattr("walcache._query.REFUSAL_SECONDS", 0.1)
    check_hits(read)


def test_nothing_is_cached_outside_a_block(site, patient):
    check_hits(lambda: books.get(pk=1))
    assert observe(lambda: books.get(pk=1))[1]
    assert not observe(cached()(lambda: books.get(pk=1)))[1]


def test_a_delete_cascades_to_rows_that_the_cache_has_not_seen(site):
    author = Author.objects.create(name="brief")
    check_hits(lambda: author.books.all())
    check_hits(lambda: books.filter(author__in=[author]))
    with site.daemon.frozen(), cached():
        site.sql("update library_book set author_id = %s where id = 2", [author.pk])
        signals.pre_delete.connect(whole_rows := lambda **_: None, sender=Book)
        try:
            author.delete()
        finally:
            signals.pre_delete.disconnect(whole_rows, sender=Book)
    assert not books.filter(pk=2).exists()


def test_a_hit_sends_the_same_signals(site):
    check_hits(lambda: books.select_related("author").get(pk=1))
    sent = []

    def note(sender, **_):
        sent.append(sender)

    signals.post_init.connect(note)
    try:
        with cached():
            books.select_related("author").get(pk=1)
    finally:
        signals.post_init.disconnect(note)
    assert sent == [Book, Author]


def test_a_hit_is_no_excuse_in_async_code(site):
    async def read():
        books.get(pk=1)

    check_hits(lambda: books.get(pk=1))
    with cached(), pytest.raises(SynchronousOnlyOperation):
        asyncio.run(read())


def test_a_wrapper_that_rewrites_stores_nothing_and_one_that_comments_does(site):
    def limit(run, sql, *rest):
        return run(f"{sql} limit 1", *rest)

    def read():
        return books.filter(pk__gt=2).order_by("pk").values_list("pk")

    check_hits(lambda: books.filter(pk__gt=1).order_by("pk").values_list("pk"))
    with cached(), connection.execute_wrapper(limit):
        assert [list(read()) for _ in range(2)] == [[(3,)]] * 2
    with connection.execute_wrapper(lambda run, sql, *rest: run(f"{sql} /* {time.time()} */", *rest)):
        check_hits(read)
    with cached(), connection.execute_wrapper(limit):
        assert list(read()) == [(3,)]


def test_a_process_sees_its_own_migration_at_once(site):
    def read():
        return books.values("pages").get(pk=1), books.filter(pk__lt=3).aggregate(Sum("pages"))

    for change in "type numeric(5, 1) using 7", "type int":
        check_hits(read)
        with site.daemon.frozen():
            connection.cursor().execute(f"alter table library_book alter pages {change}")
            expected, _ = observe(read)
            with cached():
                assert observe(read)[0] == expected
    check_hits(read)


def test_nothing_is_stored_until_the_daemon_has_seen_the_process_s_own_migration(site, stack):
    def count(pages):
        return books.filter(pages__lt=pages).count()

    run = connection.cursor().execute
    run("create schema first; select set_config('search_path', 'first,' || current_setting('search_path'), false)")
    stack.callback(run, "reset search_path; drop schema first cascade")
    check_hits(lambda: count(1))
    with site.daemon.frozen():
        run("create view first.library_book as select 1 as pages where false")
        with cached():
            assert count(1000) == 0
        run("drop view first.library_book")
    check_hits(lambda: count(1000))


def test_a_time_beside_the_key_may_be_the_last_there_is(site):
    latest = datetime.max.replace(tzinfo=ZoneInfo("America/New_York"))
    check_hits(lambda: books.only("added").get(pk=1, added__lt=latest))


def test_a_row_that_a_time_rules_out_may_have_what_the_driver_refuses(site, stack):
    def read():
        return books.only("added").filter(pk=1, added__lt=TIMES[2] + timedelta(days=1))

    check_hits(read)
    site.sql("update library_book set added = 'infinity' where id = 1")
    stack.callback(site.sql, "update library_book set added = now() where id = 1")
    for _ in range(3):
        assert not cached()(lambda: list(read()))()
        site.catch_up()


def test_a_model_whose_key_is_not_the_tables_is_served_as_a_statement(site):
    def read():
        return Loan.objects.get(pk=1), Loan.objects.filter(pk=1, due__gt=TIMES[0]).count()

    for change in [
        "insert into library_loan values (1, '2027-01-01')",
        "update library_loan set due = '2020-01-01'",
        "insert into library_loan values (1, '2027-01-01')",
        "delete from library_loan",
    ]:
        site.sql(change)
        check_hits(read)
        check_hits(lambda: Loan.objects.filter(pk=1, due__gt=TIMES[0]))
