import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from asgiref.sync import async_to_sync
from django.contrib.sessions.models import Session
from django.db import OperationalError, connection, connections
from django.test import AsyncClient, Client, override_settings
from library.models import Book
from sandbox import until
from shelf import check_hits, logged, observe

from walcache.django import cached, stats
from walcache.django._runtime import runtime

RENAME = 'update library_book set "Heading" = %s where id = 1'
READS_MANIFEST = "wait_event_type = 'Lock' and query ~ 'AS signature'"


def until_no_query(browser, path):
    until(lambda: observe(lambda: browser.get(path).status_code) == ((int, "200"), False))


def title():
    return Book.objects.only("title").get(pk=1).title


def test_a_request_has_every_commit_with_no_cookie(site):
    ada, visitor = Client(), Client()
    ada.post("/login")
    until_no_query(ada, "/book")
    with site.daemon.frozen():
        site.sql(RENAME, ["theirs"])
        assert visitor.get("/book").content == b":theirs"
        assert ada.post("/book", {"title": "new"}).content == ada.get("/book").content == b"ada:new"
        site.sql("delete from django_session")
        assert ada.get("/book").content == b":new"
    assert not visitor.cookies
    until_no_query(visitor, "/book")


def test_a_session_is_served_from_its_row_or_else_from_the_process_and_expires(site):
    ada, client = Client(), site.redis.client
    ada.post("/login")
    site.catch_up()
    key = ada.cookies["sessionid"].value
    with site.wants() as heard:
        until_no_query(ada, "/book")
        client.delete(*client.keys(f"{site.name}:django_session:*"))
        site.sql("insert into django_session values ('x', '', now())")
        site.catch_up()
        assert observe(lambda: ada.get("/book"))[1]
        until_no_query(ada, "/book")
        assert key not in str(heard())
    assert not [name for name in client.scan_iter(_type="string") if key.encode() in name + (client.get(name) or b"")]
    assert ada.get("/book").content == b"ada:first"
    Session.objects.update(expire_date="2020-01-01 00:00Z")
    until_no_query(Client(), "/book")
    assert ada.get("/book").content == b":first"


@pytest.mark.parametrize("keeps_connection", [True, False])
def test_a_page_of_twenty_queries_asks_one_question(site, patient, monkeypatch, keeps_connection):
    monkeypatch.setattr("walcache.django._orm_read.TOKEN_SECONDS", 60)
    browser = Client()
    with logged(site) as count:
        until_no_query(browser, "/shelf")
        if not keeps_connection:
            connection.close()
        count()
        until_no_query(browser, "/shelf")
        assert count("statement: SELECT") == 1


def test_a_token_ends_after_a_trip_to_postgres_or_a_moment(site, monkeypatch):
    for ends, seconds in (lambda: connection.cursor().execute("select"), 60), (Book.objects.last, 60), (list, 0):
        monkeypatch.setattr("walcache.django._orm_read.TOKEN_SECONDS", seconds)
        check_hits(title)
        with site.daemon.frozen(), cached():
            new = title() + "!"
            site.sql(RENAME, [new])
            ends()
            assert title() == new


def test_allow_stale_needs_no_connection_but_sees_its_own_writes(site):
    with override_settings(WALCACHE=site.settings | {"ALLOW_STALE": 60}):
        check_hits(title)
        until(lambda: connection.close() or (cached()(title)(), connection.connection) == ("first", None))
        with site.daemon.frozen():
            site.sql(RENAME, ["theirs"])
            connection.close()
            assert (cached()(title)(), connection.connection) == ("first", None)
            Book.objects.filter(pk=1).update(title="mine")
            connection.close()
            assert cached()(title)() == "mine"


def test_other_methods_read_postgres(site, patient):
    until_no_query(Client(), "/book")
    assert not observe(lambda: Client().head("/book"))[1]
    assert observe(lambda: Client().put("/book"))[1]


def test_asgi(site):
    browser = AsyncClient()

    @async_to_sync
    async def send(method, *data):
        return (await getattr(browser, method)("/async", *data)).content

    until(lambda: send("get") and stats()["hits"])
    with site.daemon.frozen():
        site.sql(RENAME, ["theirs"])
        assert send("get") == b"theirs"
        assert send("post", {"title": "new"}) == send("get") == b"new"


def test_threads_that_miss_together_send_one_statement(site, patient):
    def count_books(pages):
        try:
            with cached():
                return Book.objects.filter(pages__gte=pages).count()
        finally:
            connections.close_all()

    with logged(site) as count, ThreadPoolExecutor(20) as workers:
        check_hits(lambda: Book.objects.filter(pages__gte=0).count())
        count()
        assert len(set(workers.map(count_books, [100] * 20))) == 1
        assert count("COUNT(*)") == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_hits(site):
    check_hits(title)
    connection.close()
    if (child := os.fork()) == 0:
        try:
            check_hits(title)
            os._exit(0)
        finally:
            os._exit(1)
    assert until(lambda: (ended := os.waitpid(child, os.WNOHANG))[0] and ended)[1] == 0


def test_a_thread_whose_connection_breaks_fails_no_other(site):
    def read():
        try:
            return cached()(title)()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as workers, psycopg.connect(site.url) as holder:
        holder.execute(f"lock {site.name}.manifest")
        first = workers.submit(read)
        (waiting,) = until(lambda: site.sql(f"select pid from pg_stat_activity where {READS_MANIFEST}"))
        second = workers.submit(read)
        until(lambda: runtime().database(connection).flights._running["manifest"].is_joined)
        site.sql("select pg_terminate_backend(%(pid)s)", waiting)
        assert isinstance(first.exception(30), OperationalError)
    assert second.result() == "first"
