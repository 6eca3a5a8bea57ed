"""Code that the ORM does not see switches a connection to another schema, whose book has another title."""

import pytest
from django.db import connection, connections
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.backends.signals import connection_created
from library.models import Book
from shelf import check_hits

from walcache.django import cached, stats

SWITCH = "set search_path = tenant, public"


@pytest.fixture(autouse=True)
def tenant(site):
    site.sql(f"""create schema tenant; create table tenant.library_book as table library_book;
        update tenant.library_book set "Heading" = 'theirs';
        create function tenant.enter() returns void language plpgsql as 'begin {SWITCH}; end';
        create procedure tenant.move() language plpgsql as 'begin {SWITCH}; end';
        create function tenant.stay() returns int language sql as 'select 1'""")
    yield
    connection.close()
    site.sql("drop schema tenant cascade")


def read():
    return Book.objects.get(pk=1).title, Book.objects.filter(title__startswith="first").count()


def check_tenant_reads_its_own():
    with cached():
        assert [read() for _ in range(3)] == [("theirs", 0)] * 3


@pytest.mark.parametrize("is_first_use", [False, True])
@pytest.mark.parametrize(
    "switch", ["select tenant.enter()", "call tenant.move()", "do 'begin call tenant.move(); end'"]
)
def test_a_tenant_that_postgres_switches_to(site, switch, is_first_use):
    if not is_first_use:
        check_hits(read)
    connection.cursor().execute(switch)
    before = stats()["fallbacks"]["transaction"]
    check_tenant_reads_its_own()
    assert stats()["fallbacks"]["transaction"] == before + 6
    connection.close()
    check_hits(read)


@pytest.mark.parametrize("is_first_use", [False, True])
def test_a_function_that_switches_no_tenant_keeps_the_hits(is_first_use):
    if not is_first_use:
        check_hits(read)
    connection.cursor().execute("select tenant.stay()")
    check_hits(read)


def test_a_tenant_that_a_receiver_switches_to(stack):
    def switch(connection, **_):
        connection.cursor().execute(SWITCH)

    check_hits(read)
    connection.close()
    connection_created.connect(switch)
    stack.callback(connection_created.disconnect, switch)
    check_tenant_reads_its_own()


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_tenant_that_a_backend_switches_to(monkeypatch, is_connected):
    class Backend(DatabaseWrapper):
        def _cursor(self, name=None):
            cursor = super()._cursor(name)
            cursor.execute(SWITCH)
            return cursor

    check_hits(read)
    if not is_connected:
        connection.close()
    monkeypatch.setattr(connections["default"], "__class__", Backend)
    check_tenant_reads_its_own()


def test_once_a_tenant_has_been_seen_a_hit_connects_first():
    check_hits(read)
    connection.cursor().execute(SWITCH)
    connection.close()
    with cached():
        read()
    assert connection.connection is not None
