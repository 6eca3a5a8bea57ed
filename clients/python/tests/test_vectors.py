import json
from types import SimpleNamespace

import msgspec
import pytest
from sandbox import ROOT

from walcache import _keys, _wants
from walcache._errors import TokenError
from walcache._freshness import Expected, Token
from walcache._hit import Hint
from walcache._names import spell_table
from walcache._stats import Route

VECTORS = json.loads((ROOT / "docs/protocol-vectors.json").read_text())


@pytest.mark.parametrize("case", VECTORS["table_names"])
def test_table_names(case):
    assert spell_table(case["schema"], case["name"]) == case["spelled"]


@pytest.mark.parametrize("case", VECTORS["digests"])
def test_digests(case):
    assert _keys.digest(case["texts"]) == case["digest"]


@pytest.mark.parametrize("case", VECTORS["row_keys"])
def test_row_keys(case):
    key = msgspec.convert(case["pattern"], _keys.Pattern).key(case["parts"])
    assert (key, _keys.bucket_tag(key)) == (case["key"], case["tag"])


@pytest.mark.parametrize("case", VECTORS["fresh_keys"]["cases"])
def test_fresh_keys(case):
    known = {name: str(value).encode() for name, value in VECTORS["fresh_keys"]["manifest"].items()}
    expected = Expected(**known, has_own_bound=case["own_bound"])
    verdict = expected.judge(case["value"].encode(), case["token"] and Token.parse(case["token"]))
    assert (verdict.refusal is None) == case["vouches_for_rows"]
    assert (verdict.stamps and verdict.stamps.decode()) == case["stamps"]


@pytest.mark.parametrize("case", VECTORS["tokens"])
def test_tokens(case):
    if case["valid"]:
        assert str(Token.parse(case["text"])) == case["text"]
    else:
        with pytest.raises(TokenError):
            Token.parse(case["text"])


def test_tokens_combine():
    early, late, foreign = map(Token.parse, ["1-a-f", "1-a-10", "1-b-1"])
    assert early.combine(late) == late.combine(early) == late
    assert str(late.combine(foreign)) == "1-0-0"


@pytest.mark.parametrize("case", VECTORS["hints"])
def test_hints(case):
    key = _keys.hint_key("walcache", case["table"], case["version"], case["lookup"], case["values"])
    assert (key, _keys.bucket_tag(key)) == (case["key"], case["tag"])
    hint = msgspec.convert(case["hint"], Hint)
    assert hint.holds_for(case["row"].encode())
    assert not hint.holds_for(case["row"].replace("example", "other").replace('"b":1.10', '"b":1.1').encode())


@pytest.mark.parametrize("case", VECTORS["lists"])
def test_lists(case):
    spec = _keys.ListSpec(**{"where": {}, "order_by": [], "limit": None, "offset": 0} | case["list"])
    key, group_key = spec.entry_key("walcache", "orders"), spec.group_key("walcache", "orders", case["groupings"])
    assert (key, group_key, _keys.bucket_tag(group_key or key)) == (case["key"], case["group_key"], case["tag"])


@pytest.mark.parametrize("case", VECTORS["member_digests"])
def test_member_digests(case):
    assert _keys.member_digest(case["row"].encode()) == case["digest"]


@pytest.mark.parametrize("want", VECTORS["wants"])
def test_wants(want):
    table = SimpleNamespace(name=want["table"], has_secret_key=False, settings=SimpleNamespace(prefix="p", wants=True))
    if "list" in want:
        steps = _wants.want_list(table, _keys.ListSpec(**want["list"]))
    else:
        steps = _wants.want_rows(table, want.get("by"), dict.fromkeys(map(tuple, want["keys"]), Route.MISS))
    [(command, channel, message)] = [step.command for step in steps]
    assert (command, channel, json.loads(message)) == ("PUBLISH", "p:~want", want)
