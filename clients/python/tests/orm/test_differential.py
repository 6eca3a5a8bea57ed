"""Random querysets give the same with the cache as without, between random writes of every kind."""

import os
import random
from decimal import Decimal

import pytest
from django.core.exceptions import FieldError, MultipleObjectsReturned, ObjectDoesNotExist
from django.db import DataError, connection, transaction
from django.db.models import Avg, Count, Exists, F, Max, OuterRef, Q, Subquery, Sum
from django.db.models.functions import Length, Upper
from django.test import override_settings
from library.models import Author, Book, BookByTitle, Note, Novel, Profile, Tag
from shelf import AUTHORS, NAMES, TAGS, TIMES, TITLES, book_fields, observe

from walcache.django import cached, stats

SEEDS = int(os.environ.get("SEEDS", "2"))
KEYS = [*range(15), "3", 2**70]
BOOK_VALUES = {
    "pk": KEYS,
    "author": AUTHORS,
    "editor": NAMES,
    "title": [*TITLES, "\0"],
    "pages": [0, 100, 100.5, None],
    "price": [Decimal("1.1"), 2, "30.05"],
    "rating": [0.1],
    "in_print": [True, False],
    "added": TIMES,
    "keywords": [("a", "b")],
}
BOOKS = {
    "sources": [
        *[lambda: Book.objects] * 2,
        lambda: Book.available,
        lambda: Novel.objects,
        lambda: BookByTitle.objects,
        lambda: Author(pk=AUTHORS[0]).books,
    ],
    "values": BOOK_VALUES,
    "complex": [
        Q(author__name="Ada"),
        Q(author__mentor=None),
        Q(tags="new"),
        Q(details__kg=0.5),
        Q(details=None),
        Q(title__istartswith="a"),
        Q(added__day=2),
        Q(pages__gt=F("id")),
        Q(note__isnull=False),
        Q(author__in=Author.objects.filter(born=None)),
        Q(Exists(Tag.objects.filter(book=OuterRef("pk")))),
    ],
    "related": ["author", "editor", "author__mentor", "author__profile"],
    "prefetch": ["author", "tags", "author__books", "editor"],
    "annotations": [
        Upper("title"),
        Count("tags"),
        Subquery(Author.objects.filter(pk=OuterRef("author")).values("born")),
    ],
    "aggregates": [Sum("price"), Avg("pages"), Max("added")],
}
WRITERS = {
    "sources": [lambda: Author.objects],
    "values": {"pk": [*AUTHORS, str(AUTHORS[0])], "name": [*NAMES, "ada"], "mentor": [*AUTHORS, None]},
    "complex": [Q(books__pages=100), Q(profile__motto="onward"), Q(born__year=1900)],
    "related": ["mentor", "mentor__mentor", "profile"],
    "prefetch": ["books", "mentor", "profile"],
    "annotations": [Length("name"), Count("books")],
    "aggregates": [Max("born"), Count("books")],
}


def condition(rng, kind):
    name = rng.choice(["pk", *kind["values"]])
    values = kind["values"][name]
    lookup = rng.choice(["exact"] * 6 + ["in", "in", "isnull", "gt", "lte"])
    value = {"in": rng.choices(values, k=rng.randrange(4)), "isnull": rng.random() < 0.5}.get(
        lookup, rng.choice(values)
    )
    plain = Q(**{f"{name}__{lookup}": value})
    return rng.choice([plain] * 12 + [~plain, plain | rng.choice(kind["complex"]), rng.choice(kind["complex"])])


def random_read(seed):
    rng = random.Random(seed)
    kind = rng.choice([BOOKS, BOOKS, WRITERS])
    names = [name for name in kind["values"] if name != "pk"]
    rows = rng.choice(kind["sources"])().filter(*(condition(rng, kind) for _ in range(rng.choice([0, 1, 1, 2]))))
    # SQL promises no order among ties, so the order is made total.
    order = [rng.choice(["", "-"]) + name for name in [*rng.sample(names, rng.randrange(2)), "pk"]]
    for odds, step in [
        (1, lambda rows: rows.order_by(*order)),
        (0.1, lambda rows: rows.reverse()),
        (0.3, lambda rows: rows.select_related(rng.choice(kind["related"]))),
        (0.15, lambda rows: rows.prefetch_related(rng.choice(kind["prefetch"]))),
        (0.1, lambda rows: rows.annotate(extra=rng.choice(kind["annotations"]))),
        (0.2, lambda rows: rng.choice([rows.only, rows.defer])(*rng.sample(names, 2))),
        (0.2, lambda rows: rng.choice([rows.values, rows.values_list])(*rng.sample(names, rng.randrange(3)))),
        (0.05, lambda rows: rows.distinct()),
        (0.3, lambda rows: rows[rng.randrange(3) : rng.choice([None, 1, 4])]),
    ]:
        if rng.random() < odds:
            rows = step(rows)
    ends = [
        rows.get,
        rows.first,
        rows.last,
        rows.count,
        rows.exists,
        lambda: rows.aggregate(x=rng.choice(kind["aggregates"])),
    ]
    return rng.choice([lambda: list(rows)] * 5 + ends)()


def outcome(seed):
    """Some random querysets are wrong, and must fail alike with the cache."""
    errors = ObjectDoesNotExist, MultipleObjectsReturned, FieldError, TypeError, ValueError, DataError
    return observe(lambda: random_read(seed), errors)[0]


def random_write(rng, site):
    key, fields = rng.randrange(1, 15), book_fields(rng)
    books = Book.objects.filter(pk=key)

    def in_bulk():
        Book.objects.bulk_update(
            [Book(pk=rng.randrange(13), **book_fields(rng)) for _ in range(3)], ["title", "author"]
        )

    def rolled_back():
        with transaction.atomic():
            Book.objects.update(title="undone")
            for seed in range(5):
                outcome(seed)
            transaction.set_rollback(True)

    def elsewhere():
        site.sql("update library_author set born = born + 1, mentor_id = %s where name > 'B'", [rng.choice(AUTHORS)])
        site.sql("update library_book set in_print = not in_print, pages = 100 where id %% 5 = %s", [key % 5])

    rng.choice([
        lambda: Book(pk=key, **fields).save(),
        lambda: books.update(**fields),
        lambda: books.delete(),
        lambda: [book.tags.set(rng.sample(TAGS, 2)) for book in books],
        lambda: Note.objects.all().delete(),
        lambda: Profile.objects.update(author=rng.choice(AUTHORS)),
        lambda: connection.cursor().execute("update library_book set author_id = %s where id > 9", [AUTHORS[key % 4]]),
        in_bulk,
        rolled_back,
        elsewhere,
    ])()  # fmt: skip


@pytest.mark.parametrize("seed", range(SEEDS))
def test_cached_equals_uncached(site, seed):
    rng = random.Random(seed)
    reads = []
    with override_settings(WALCACHE=site.settings | {"LOCAL": seed % 2 << 24}):
        for _ in range(8):
            # Half of them were cached before the writes.
            reads = reads[-20:] + [rng.random() for _ in range(40 - len(reads[-20:]))]
            with cached():
                for _ in range(2):
                    random_write(rng, site)
            expected = {read: outcome(read) for read in reads}
            for _ in range(3):
                with cached():
                    for read in reads:
                        assert outcome(read) == expected[read], read
                site.catch_up()
        assert stats()["hits"] > 8 * 30
