import pytest
from asgiref.sync import async_to_sync
from django.test import AsyncClient, Client, override_settings
from sandbox import until
from shelf import observe

from walcache.django import stats


def cookie(response):
    return next((morsel for name, morsel in response.cookies.items() if name.startswith("walcache")), None)


def until_no_query(browser, path):
    until(lambda: not observe(lambda: browser.get(path))[1])


def test_a_user_sees_their_own_writes_and_others_keep_hitting(site):
    ada, visitor = Client(), Client()
    ada.post("/login")
    until_no_query(ada, "/book")
    with site.daemon.frozen():
        assert ada.post("/book", {"title": "new"}).content == ada.get("/book").content == b"ada:new"
        assert observe(lambda: visitor.get("/book").content) == ((bytes, "b':first'"), False)
        session = ada.cookies["sessionid"].value
        ada.post("/logout")
        ada.cookies["sessionid"] = session
        assert ada.get("/book").content == b":new"
    until_no_query(visitor, "/book")


def test_other_methods_read_postgres(site):
    until_no_query(Client(), "/book")
    assert not observe(lambda: Client().head("/book"))[1]
    assert observe(lambda: Client().put("/book"))[1]


@pytest.mark.parametrize("secure", [False, True])
def test_the_cookie_is_set_only_after_a_write(site, secure):
    browser = Client()
    with override_settings(SESSION_COOKIE_SECURE=secure):
        assert not any(map(cookie, [browser.get("/book"), browser.put("/book"), browser.post("/count")]))
        morsel = cookie(browser.post("/book", {"title": "new"}))
        assert (morsel["httponly"], morsel["samesite"], bool(morsel["secure"]), morsel["max-age"]) == (
            True,
            "Lax",
            secure,
            60,
        )
        assert not cookie(browser.get("/book"))
    browser.cookies[morsel.key] = "not a token"
    until_no_query(browser, "/book")


def test_asgi(site):
    browser = AsyncClient()

    @async_to_sync
    async def send(method, *data):
        return (await getattr(browser, method)("/async", *data)).content

    until(lambda: send("get") and stats()["hits"])
    with site.daemon.frozen():
        assert send("post", {"title": "new"}) == send("get") == b"new"
    assert stats()["fallbacks"]["token"] == 1
