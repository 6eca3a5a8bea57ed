"""Code that the ORM does not see switches a connection to another schema, whose book has another title."""

import pytest
from django.db import connection, connections, transaction
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.backends.signals import connection_created
from django.test import override_settings
from library.models import Book
from shelf import check_hits

from walcache.django import cached

SWITCH = "set search_path = tenant, public"


@pytest.fixture(scope="module")
def schema(project):
    project.sql(f"""create schema tenant; create table tenant.library_book (like library_book including all);
        create function tenant.enter() returns trigger language plpgsql as 'begin {SWITCH}; return null; end';
        create procedure tenant.move() language plpgsql as 'begin {SWITCH}; end';
        create table tenant.door (id int);
        create trigger enter after insert on tenant.door execute function tenant.enter()""")
    with (project.daemon.folder / "walcache.toml").open("a") as config:
        config.write('[tables."tenant.library_book"]\n')
    project.daemon.process.terminate()
    project.daemon.process.wait()
    project.daemon.start()


@pytest.fixture(autouse=True)
def tenant(schema, site):
    site.sql("""delete from tenant.library_book; insert into tenant.library_book table library_book;
        update tenant.library_book set "Heading" = 'theirs'""")
    site.catch_up()


def read():
    return Book.objects.only("title").get(pk=1).title, Book.objects.filter(title__startswith="first").count()


def check_tenant_reads_its_own():
    with cached():
        assert read() == ("theirs", 0)
    check_hits(read)


@pytest.mark.parametrize("switch", [SWITCH, "insert into tenant.door values (1)", "call tenant.move()"])
def test_a_tenant_that_postgres_switches_to(switch):
    check_hits(read)
    connection.cursor().execute(switch)
    check_tenant_reads_its_own()
    connection.close()
    check_hits(read)


def test_a_tenant_that_lasts_for_a_transaction():
    check_hits(read)
    with cached():
        for block in transaction.atomic, connection.connection.transaction:
            with block():
                connection.cursor().execute("set local search_path = tenant, public")
                assert read() == ("theirs", 0)
            with block():
                assert read() == ("first", 1)


def test_a_tenant_that_new_options_switch_to(site, monkeypatch):
    with override_settings(WALCACHE=site.settings | {"ALLOW_STALE": 60}):
        check_hits(read)
        connection.close()
        cached()(read)()
        connection.close()
        monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"options": "-c search_path=tenant,public"})
        check_tenant_reads_its_own()


def test_a_tenant_that_a_receiver_switches_to(site, stack):
    def switch(connection, **_):
        connection.cursor().execute(SWITCH)

    stack.enter_context(override_settings(WALCACHE=site.settings | {"ALLOW_STALE": 60}))
    check_hits(read)
    connection.close()
    cached()(read)()
    connection.close()
    connection_created.connect(switch)
    stack.callback(connection_created.disconnect, switch)
    check_tenant_reads_its_own()


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_tenant_that_a_backend_switches_to(monkeypatch, is_connected):
    class Backend(DatabaseWrapper):
        """As that of django-tenants."""

        def _cursor(self, name=None):
            cursor = super()._cursor(name)
            cursor.cursor.execute(SWITCH)
            return cursor

    check_hits(read)
    if not is_connected:
        connection.close()
    monkeypatch.setattr(connections["default"], "__class__", Backend)
    check_tenant_reads_its_own()
