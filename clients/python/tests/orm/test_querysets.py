import asyncio

import pytest
from django.contrib.postgres.search import SearchVector
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connection, transaction
from django.db.models import Count, F, Func, IntegerField, OuterRef, Subquery, signals
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now
from django.utils import timezone
from library.models import Account, Author, Book, BookByTitle, Note, Novel, Profile, Tag
from sandbox import until
from shelf import AUTHORS, TIMES, check_hits, observe

from walcache.django import cached, stats, uncached

books = Book.objects
FROM_ROWS = [
    lambda: books.get(pk=1),
    lambda: books.get(pk=99),
    lambda: books.get(pk=1, added__lt=timezone.now(), pages__isnull=False),
    lambda: books.get(pk=1).author.mentor,
    lambda: sorted(books.in_bulk([3, 1]).items()),
    lambda: books.filter(pk__in=[1, 2, 10]).order_by("-pk").prefetch_related("author"),
    lambda: books.select_related("author__mentor").only("title", "author").get(pk=2),
    lambda: Novel.objects.get(pk=4),
    lambda: Author.objects.get(name="Ada"),
    lambda: Account.objects.values("name").get(pk=1),
    lambda: Author.objects.get(pk=AUTHORS[0]).books.order_by("-added", "pk").select_related("author")[1:20],
    lambda: BookByTitle.objects.filter(author=AUTHORS[0], editor=None).values_list("title", "details"),
    lambda: Book.available.filter(author=AUTHORS[0]).last(),
    lambda: Tag.objects.all(),
]
FROM_ENTRIES = [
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
        for table in "book", "author", "book_tags", "profile":
            site.catch_up(f"library_{table}")
        for read in FROM_ROWS + FROM_ENTRIES:
            check_hits(read)


def test_rows_lookups_and_lists_survive_changes_to_other_rows(site):
    reads = FROM_ROWS[:-1]
    for read in reads:
        check_hits(read)
    site.sql("""
        insert into library_author values (gen_random_uuid(), 'other');
        insert into library_book (id, author_id, "Heading", price, in_print, added, printings)
        select 50, id, '', 0, true, now(), '{}' from library_author where name = 'other'""")
    site.catch_up("library_author")
    site.catch_up("library_book")
    with cached():
        # Absence is cached for only seconds.
        assert [number for number, read in enumerate(reads) if observe(read)[1] and number != 1] == []


class OwnSubquery(Func):
    template = "(SELECT count(*) FROM library_note)"
    output_field = IntegerField()


def opted_out():
    with uncached():
        return books.get(pk=1)


NEVER_CACHED = {
    "uncached": opted_out,
    "select_for_update": lambda: books.select_for_update().get(pk=1),
    "get_or_create": lambda: books.get_or_create(pk=1),
    "refresh_from_db": lambda: Book(pk=1).refresh_from_db(),
    "validate_unique": lambda: Author(name="Ada").validate_unique(),
    "many-to-many set": lambda: Book(pk=3).tags.set([]),
    "raw": lambda: list(books.raw("select * from library_book")),
    "extra select": lambda: books.extra(select={"one": "1"}),
    "extra where": lambda: books.filter(pk__in=books.extra(where=["true"]).values("pk")),
    "RawSQL": lambda: books.annotate(one=RawSQL("1", [])),
    "Now": lambda: books.filter(added__lt=Now()),
    "timezone.now": lambda: books.filter(added__lt=TIMES[0].replace(microsecond=1)),
    "random order": lambda: books.order_by("?"),
    "iterator": lambda: list(books.iterator()),
    "explain": lambda: books.explain(),
    "another alias": lambda: books.using("other").get(pk=1),
    "a table outside the manifest": lambda: Note.objects.get(pk=1),
    "a subquery on it": lambda: books.filter(pk__in=Note.objects.values("book")),
    "a sort by it": lambda: books.order_by("note__id"),
    "an expression's own FROM": lambda: books.annotate(notes=OwnSubquery()),
    "an unknown function": lambda: books.annotate(n=Func("pk", function="count_notes", output_field=IntegerField())),
    "an excluded column": lambda: Account.objects.get(pk=1),
    "a condition on it": lambda: Account.objects.filter(secret="hush").values("name"),
}


def test_some_reads_always_ask_postgres(site):
    site.sql("create or replace function count_notes(bigint) returns int return (select count(*) from library_note)")
    check_hits(lambda: books.get(pk=1))
    check_hits(lambda: Account.objects.only("name").get(pk=1))
    hits = stats()["hits"]
    for name, read in [*NEVER_CACHED.items()] * 4:
        site.catch_up("library_book")
        with cached(), transaction.atomic():
            result, _ = observe(read)
        assert "Error" not in str(result[0]) or name == "validate_unique", result
        assert stats()["hits"] == hits, name


def test_nothing_is_cached_outside_a_block(site):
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


def test_a_hit_needs_no_connection_and_is_no_excuse_in_async_code(site):
    async def read():
        books.get(pk=1)

    check_hits(lambda: books.get(pk=1))
    connection.close()
    with cached():
        assert books.get(pk=1).title == "first"
        assert connection.connection is None
        with pytest.raises(SynchronousOnlyOperation):
            asyncio.run(read())


def test_a_migration_under_a_running_worker(site):
    read = lambda: books.get(pk=1)  # noqa: E731
    check_hits(read)
    for change, undo in [
        ("add extra int default 1", "drop extra"),
        ("alter pages type numeric(5, 1) using 7", "alter pages type int"),
        ("rename rating to stars", "rename stars to rating"),
    ]:
        for step in change, undo:
            site.sql(f"alter table library_book {step}")
            expected, _ = observe(read)
            with cached():
                until(lambda expected=expected: observe(read)[0] == expected)
        check_hits(read)
