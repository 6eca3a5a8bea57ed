"""A writer sees its own writes, with no code. The daemon is frozen, so that the cache cannot catch up by luck."""

import gc
import weakref

import psycopg
import pytest
from django.apps import apps
from django.db import DatabaseError, connection, connections, models, transaction
from django.test import override_settings
from django.test.utils import isolate_apps
from library.models import Book
from sandbox import Redis, until
from shelf import check_hits, exact, observe

from walcache.django import cached, stats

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
    "another cursor class": lambda: psycopg.Cursor(connection.connection).execute(RENAME),
}


@pytest.fixture(scope="module", autouse=True)
def function(project):
    project.sql(f"create function rename_first() returns void language sql as $${RENAME}$$")


@pytest.fixture(autouse=True)
def lasting_tokens(monkeypatch):
    """Then nothing but a trip to Postgres ends one."""
    monkeypatch.setattr("walcache.django._orm_read.TOKEN_SECONDS", 60)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen_by_the_next_read(site, write):
    check_hits(read)
    with site.daemon.frozen(), cached():
        with transaction.atomic():
            read()
            WRITES[write]()
            assert read() == ("new", 0)
        assert read() == ("new", 0)
    check_hits(read)


@pytest.mark.parametrize("write", ["cursor", "with", "function"])
def test_a_commit_that_is_not_flushed_is_seen_by_its_writer(site, write):
    check_hits(read)
    with site.daemon.frozen(), cached():
        with transaction.atomic():
            connection.cursor().execute("set local synchronous_commit = off")
            WRITES[write]()
        assert read() == ("new", 0)


def test_a_rolled_back_write_never_reaches_the_cache(site, patient):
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
    ("statement", "reason"),
    [
        ("create temp table library_book on commit drop as table library_book", "transaction"),
        ("set transaction isolation level repeatable read", "transaction"),
        ("set local standard_conforming_strings = off", "session"),
    ],
)
def test_a_transaction_that_is_unlike_others_reads_postgres(site, statement, reason):
    check_hits(read)
    with cached(), transaction.atomic():
        connection.cursor().execute(statement)
        before = stats()["fallbacks"][reason]
        assert observe(read)[1]
        assert stats()["fallbacks"][reason] == before + 2
    check_hits(read)


def test_a_refused_question_does_not_abort_the_transaction(site, stack):
    check_hits(read)
    stack.enter_context(site.daemon.frozen())
    site.sql(f"alter function {site.name}.position rename to gone")
    stack.callback(site.sql, f"alter function {site.name}.gone rename to position")
    with cached(), transaction.atomic():
        connection.cursor().execute("select")
        assert read() == ("first", 1)
    assert stats()["fallbacks"]["no_token"]


def test_a_harmless_setting_changes_nothing(site):
    connection.cursor().execute("set statement_timeout = '1min'")
    check_hits(read)


@pytest.mark.parametrize(
    "options", [{"isolation_level": 3}, {"options": "-c default_transaction_isolation=serializable"}]
)
def test_a_transaction_with_its_own_snapshot_reads_postgres(site, monkeypatch, options):
    check_hits(read)
    connection.close()
    monkeypatch.setitem(connections["default"].settings_dict, "OPTIONS", options)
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
        assert until(lambda: read() and stats()["fallbacks"]["redis_down"])


def test_another_database_under_the_same_alias_gets_its_own_rows(site, monkeypatch):
    """As when `manage.py test` switches to its own database."""
    check_hits(read)
    connection.close()
    monkeypatch.setitem(connections["default"].settings_dict, "NAME", "postgres")
    with cached(), pytest.raises(DatabaseError, match="does not exist"):
        books.get(pk=1)
    connection.close()


def test_a_cursor_class_that_rewrites_stores_nothing(site, monkeypatch):
    class Limiting(psycopg.ClientCursor):
        def execute(self, query, *rest, **options):
            return super().execute(query + " limit 1" * query.endswith("ASC"), *rest, **options)

    def keys(above):
        return list(books.filter(pk__gt=above).order_by("pk").values_list("pk", flat=True))

    check_hits(lambda: keys(0))
    with monkeypatch.context() as patch, cached():
        connection.close()
        patch.setattr("django.db.backends.postgresql.base.Cursor", Limiting)
        assert keys(10) == keys(10) == [11]
    connection.close()
    assert cached()(keys)(10) == [11, 12]


def test_a_connection_behind_a_proxy_hides_no_write(site, monkeypatch):
    class Proxy:
        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            return getattr(self.real, name)

    wrapper = connections["default"]
    connect = wrapper.get_new_connection
    monkeypatch.setattr(wrapper, "get_new_connection", lambda params: Proxy(connect(params)))
    monkeypatch.setattr(wrapper, "_set_autocommit", lambda value: wrapper.connection.set_autocommit(value))
    check_hits(read)
    with site.daemon.frozen(), cached():
        in_a_transaction()


def test_no_class_is_kept_alive(site, monkeypatch):
    """django-prometheus makes a cursor class for each connection, and some packages make models as they go."""
    check_hits(read)
    connection.close()
    with monkeypatch.context() as patch, isolate_apps("library"):
        cursor_class = type("Counting", (psycopg.ClientCursor,), {})
        patch.setattr("django.db.backends.postgresql.base.Cursor", cursor_class)
        meta = type("Meta", (), {"app_label": "library", "db_table": "library_book"})
        model = type("Brief", (models.Model,), {"__module__": __name__, "Meta": meta})
        check_hits(lambda model=model: (model.objects.get(pk=1).pk, model.objects.count()))
        connection.close()
    kept = [weakref.ref(cursor_class), weakref.ref(model)]
    del cursor_class, model
    # Django's own caches hold a model until the next change to any.
    apps.clear_cache()
    gc.collect()
    assert [reference() for reference in kept] == [None, None]
