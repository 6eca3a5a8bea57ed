"""A writer sees its own writes, with no code. The daemon is frozen, so that the cache cannot catch up by luck."""

import psycopg
import pytest
from django.db import DatabaseError, connection, connections, transaction
from django.test import override_settings
from library.models import Book
from sandbox import Redis
from shelf import check_hits, exact, observe

from walcache.django import cached, stats
from walcache.django._runtime import runtime
from walcache.django._scope import current_writes

books = Book.objects
RENAME = """update library_book set "Heading" = 'new' where id = 1"""


def read():
    return books.get(pk=1).title, books.filter(title__startswith="first").count()


def by_copy():
    with connection.cursor() as cursor, cursor.copy(f"copy ({RENAME} returning id) to stdout") as copy:
        list(copy)


def in_a_transaction():
    with transaction.atomic():
        books.filter(pk=1).update(title="new")
        assert read() == ("new", 0)


WRITES = {
    "update": lambda: books.filter(pk=1).update(title="new"),
    "bulk_update": lambda: books.bulk_update([Book(pk=1, title="new")], ["title"]),
    "transaction": in_a_transaction,
    "cursor": lambda: connection.cursor().execute(RENAME),
    "executemany": lambda: connection.cursor().executemany(RENAME + " and %s", [[True]]),
    "the driver's connection": lambda: connection.connection.execute(RENAME.encode()),
    "with": lambda: list(books.raw(f"with w as ({RENAME} returning id) select id from w")),
    "second statement": lambda: connection.cursor().execute(f"select 1; {RENAME}"),
    "function": lambda: connection.cursor().execute('select "rename_first"()'),
    "callproc": lambda: connection.cursor().callproc("rename_first"),
    "copy": by_copy,
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen_by_the_next_read(site, write):
    site.sql(f"create or replace function rename_first() returns void language sql as $${RENAME}$$")
    check_hits(read)
    with site.daemon.frozen():
        WRITES[write]()
        connection.close()
        with cached(), transaction.atomic():
            assert read() == ("new", 0)
    check_hits(read)


def test_a_rolled_back_write_never_reaches_the_cache(site):
    check_hits(read)
    with cached():
        with transaction.atomic():
            assert observe(read) == (exact(("first", 1)), False)
            connection.cursor().execute(RENAME)
            assert [books.filter(title__endswith="new").count() for _ in range(3)] == [1] * 3
            transaction.set_rollback(True)
        check_hits(lambda: books.filter(title__endswith="new").count())


def test_after_a_lock_reads_are_up_to_date(site):
    check_hits(read)
    with site.daemon.frozen(), cached(), transaction.atomic():
        site.sql(RENAME)
        books.select_for_update().get(pk=2)
        assert read() == ("new", 0)


def test_a_broken_transaction_fails_as_it_would(site):
    check_hits(read)
    with cached(), transaction.atomic():
        with pytest.raises(DatabaseError):
            connection.cursor().execute("select 1 / 0")
        with pytest.raises(DatabaseError, match="aborted"):
            read()
        transaction.set_rollback(True)


@pytest.mark.parametrize(
    ("statement", "lasts"),
    [
        ("set search_path = pg_catalog, public", True),
        ("select set_config(%(name)s, 'public', false)", True),
        ("SET ROLE postgres", True),
        ("set time zone 'Asia/Tokyo'", True),
        ("create temp table library_book as table library_book", True),
        ("set local role postgres", False),
        ("set transaction isolation level repeatable read", False),
    ],
)
def test_a_connection_that_was_altered_reads_postgres(site, statement, lasts):
    check_hits(read)
    with cached():
        with transaction.atomic():
            connection.cursor().execute(statement, {"name": "search_path"})
            assert observe(read)[1]
        before = stats()["fallbacks"]["transaction"]
        assert observe(read)[1] == lasts
        assert stats()["fallbacks"]["transaction"] == before + 2 * lasts


def test_a_harmless_setting_changes_nothing(site):
    connection.cursor().execute("set statement_timeout = '1min'")
    check_hits(read)


@pytest.mark.parametrize(
    "options", [{"isolation_level": 3}, {"options": "-c default_transaction_isolation=serializable"}]
)
def test_a_transaction_with_its_own_snapshot_reads_postgres(site, monkeypatch, options):
    monkeypatch.setitem(connections["default"].settings_dict, "OPTIONS", options)
    check_hits(read)
    with cached(), transaction.atomic():
        assert observe(lambda: books.get(pk=1))[1]


@pytest.mark.parametrize("options", [{"server_side_binding": True}, {"assume_role": "postgres"}])
def test_connection_options(site, monkeypatch, options):
    monkeypatch.setitem(connections["default"].settings_dict, "OPTIONS", options)
    check_hits(read)


def test_without_time_zone_support(site):
    with override_settings(USE_TZ=False):
        connection.close()
        check_hits(lambda: (books.get(pk=1), books.filter(pk__lt=3).order_by("pk")))


def test_redis_going_away_is_no_error(site):
    with Redis() as doomed, override_settings(WALCACHE=site.settings | {"REDIS": doomed.url}), cached():
        assert read() == ("first", 1)
        doomed.stop()
        site.sql(RENAME)
        assert read() == ("new", 0)
        assert stats()["fallbacks"]["redis_down"] == 2


def test_another_database_under_the_same_alias_gets_its_own_rows(site, monkeypatch):
    """As when `manage.py test` switches to its own database."""
    check_hits(read)
    connection.close()
    monkeypatch.setitem(connections["default"].settings_dict, "NAME", "postgres")
    with cached(), pytest.raises(DatabaseError, match="does not exist"):
        books.get(pk=1)
    connection.close()


def test_a_token_taken_just_before_a_write_is_sent_does_not_count_for_it(site, monkeypatch):
    """As when another thread of the same request reads at that moment."""

    class Overtaken(psycopg.ClientCursor):
        def execute(self, query, *rest, **options):
            if query == RENAME:
                runtime().token(connections["other"], current_writes())
            return super().execute(query, *rest, **options)

    monkeypatch.setattr("django.db.backends.postgresql.base.Cursor", Overtaken)
    runtime().token(connections["other"], current_writes())
    connection.cursor().execute(RENAME)
    assert [each.is_open() for each in current_writes().pending] == [False]
