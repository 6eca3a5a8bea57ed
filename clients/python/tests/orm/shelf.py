import random
import uuid
from contextlib import contextmanager
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

from django.core.exceptions import MultipleObjectsReturned, ObjectDoesNotExist
from django.db import connection, models
from library.models import Account, Author, Book, Note, Novel, Profile, Tag
from sandbox import until

from walcache.django import cached, stats, uncached

NAMES = ["Ada", "bo", "Cé", "d'%s"]
AUTHORS = [uuid.UUID(int=number) for number in range(1, 5)]
TAGS = ["new", "old", "a:b"]
TITLES = ["Ash", "ash", "Birch", "", "it's"]
TIMES = [datetime(2026, 1, day, 20, tzinfo=timezone.utc) for day in (1, 2, 3)]


def book_fields(rng):
    return {
        "author_id": rng.choice(AUTHORS),
        "editor_id": rng.choice([None, *NAMES]),
        "title": rng.choice(TITLES),
        "pages": rng.choice([None, 0, 100, 200]),
        "price": rng.choice([Decimal("1.10"), Decimal(2), Decimal("30.05")]),
        "rating": rng.choice([None, 0.1, 1e-7]),
        "in_print": rng.random() < 0.7,
        "added": rng.choice(TIMES) + timedelta(microseconds=rng.choice([0, 120000])),
        "reading_time": rng.choice([None, timedelta(days=1, seconds=-1.5)]),
        "cover": rng.choice([None, b"\0\xff"]),
        "details": rng.choice([None, models.Value(None, models.JSONField()), {"kg": 0.5}, "text", [1]]),
        "keywords": rng.choice([None, ("a", "b"), ("c",)]),
        "printings": rng.choice([[], [1, 2]]),
        "on_offer": rng.choice([None, (TIMES[0], None)]),
    }


def stock():
    rng = random.Random(1)
    for model in Author, Tag, Account:
        model.objects.all().delete()
    for number, (key, name) in enumerate(zip(AUTHORS, NAMES, strict=True)):
        born, mentor = (date(1900, 1, number), AUTHORS[number - 1]) if number else (None, None)
        Author.objects.create(id=key, name=name, born=born, mentor_id=mentor)
    Profile.objects.create(id=1, author_id=AUTHORS[0], motto="onward")
    Tag.objects.bulk_create([Tag(name) for name in TAGS])
    for key in range(1, 13):
        book = (Novel if key % 4 == 0 else Book).objects.create(id=key, **book_fields(rng))
        book.tags.set(rng.sample(TAGS, key % 3))
    Book.objects.filter(pk=1).update(title="first", author=AUTHORS[0])
    Account.objects.create(id=1, name="ada", secret="hush")
    Note.objects.create(id=1, book_id=1)


def exact(value, depth=0):
    """Equal for two results only if their values, types and state are. A prefetch counts as a set."""
    if isinstance(value, models.Model):
        fields, state = dict(vars(value)), value._state
        prefetched = {
            name: sorted(row.pk for row in rows) for name, rows in fields.pop("_prefetched_objects_cache", {}).items()
        }
        related = exact(state.fields_cache, depth + 1) if depth < 3 else None
        return type(value), state.db, state.adding, related, prefetched, exact(fields | {"_state": None})
    if isinstance(value, dict):
        return [(key, exact(inner, depth)) for key, inner in value.items()]
    if isinstance(value, list | tuple | models.QuerySet):
        return type(value).__name__, [exact(inner, depth) for inner in value]
    return type(value), repr(value)


def observe(read, expected_errors=(ObjectDoesNotExist, MultipleObjectsReturned)):
    """What a read gives, and whether the ORM sent any statement for it. Any other error fails the test."""
    statements = []
    with connection.execute_wrapper(lambda run, sql, *rest: statements.append(sql) or run(sql, *rest)):
        try:
            result = exact(read())
        except expected_errors as error:
            result = type(error), str(error)
    return result, bool(statements)


def check_hits(read):
    """Waits for a read to count as a hit and send no statement. Each answer on the way must be the uncached one."""
    with uncached():
        expected, _ = observe(read)

    def is_hit():
        hits = stats()["hits"]
        result, queried = observe(read)
        assert result == expected
        return not queried and stats()["hits"] > hits

    try:
        with cached():
            until(is_hit)
    except TimeoutError:
        raise AssertionError(f"line {read.__code__.co_firstlineno} never hits: {stats()}") from None


@contextmanager
def logged(site):
    """Gives a function that counts a text in all that Django's new connections have sent since its last call."""
    connection.close()
    options = connection.settings_dict["OPTIONS"]
    connection.settings_dict["OPTIONS"] = options | {"options": "-c log_statement=all"}
    try:
        with site.statements() as count:
            yield count
    finally:
        connection.settings_dict["OPTIONS"] = options
