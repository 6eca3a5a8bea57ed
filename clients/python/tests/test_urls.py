import json

import pytest
from sandbox import ROOT

import walcache
from walcache._postgres_url import postgres_params
from walcache._redis_url import parse_redis_url

VECTORS = json.loads((ROOT / "docs/url-vectors.json").read_text())


def redis_meaning(text):
    url = parse_redis_url(text)
    hosts = [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in url.hosts]
    meaning = {
        "addresses": [url.socket] if url.socket else hosts,
        "user": url.login[0],
        "password": url.login[1],
        "db": url.db,
        **(vars(url.tls) if url.tls else {}),
        "service": url.sentinel_name,
        "sentinel_user": url.sentinel_login[0],
        "sentinel_password": url.sentinel_login[1],
    }
    return {name: value for name, value in meaning.items() if value}


@pytest.mark.parametrize(("server", "parse"), [("postgres", postgres_params), ("redis", redis_meaning)])
def test_the_daemons_urls(server, parse):
    vectors, plain = VECTORS[server], f"{server}://u:p@host"
    for case in vectors["accepted"]:
        assert parse(case["url"]) == case["means"], case["url"]
    for name in vectors["ignored"]:
        assert parse(f"{plain}?{name}=anything") == parse(plain)
    for case in vectors["refused"]:
        with pytest.raises(walcache.ConfigError) as refusal:
            parse(case["url"])
        assert case["names"] in str(refusal.value), case["url"]
        assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "urls",
    [
        ("postgres://u:hunter2%zz@db/shop", None),
        ("postgres://u:hunter2@[db/shop", None),
        ("host=db password=two hunter2", None),
        ("host=db", "redis://:hunter2/x@cache"),
        ("host=db", "redis://:x?hunter2@cache"),
        ("host=db", "redis://:x@hunter2@cache"),
    ],
)
def test_a_malformed_url_never_shows_its_password(urls):
    with pytest.raises(walcache.ConfigError) as refusal:
        walcache.Cache(*urls)
    assert "hunter2" not in str(refusal.value)
