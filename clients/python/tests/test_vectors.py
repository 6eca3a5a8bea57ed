import json
from types import SimpleNamespace

import msgspec
import pytest
from sandbox import ROOT

from walcache import _keys
from walcache._freshness import UNCOVERED, Token, parse_fresh_key
from walcache._key_marks import key_marks
from walcache._manifest import CachedTable
from walcache._names import table_in_keys
from walcache._plans import KeyRanges
from walcache._rows import Hint
from walcache._wants import messages

VECTORS = json.loads((ROOT / "docs/protocol-vectors.json").read_text())


@pytest.mark.parametrize("case", VECTORS["table_names"])
def test_table_names(case):
    assert table_in_keys(case["schema"], case["name"]) == case["spelled"]


@pytest.mark.parametrize("case", VECTORS["digests"])
def test_digests(case):
    assert _keys.digest(case["texts"]) == case["digest"]


@pytest.mark.parametrize("case", VECTORS["row_keys"])
def test_row_keys(case):
    key = msgspec.convert(case["pattern"], _keys.Pattern).key(case["parts"])
    assert (key, _keys.bucket_tag(key)) == (case["key"], case["tag"])


@pytest.mark.parametrize("case", VECTORS["fresh_keys"]["cases"])
def test_fresh_keys(case):
    known, fresh = VECTORS["fresh_keys"]["manifest"], parse_fresh_key(case["value"].encode())
    table = SimpleNamespace(version=str(known["version"]), marker=known["marker"])
    is_valid = bool(fresh and CachedTable.accepts(table, fresh))
    if is_valid and case["token"]:
        is_valid = fresh.reached(None).covers(Token.parse(case["token"]))
    assert is_valid == case["is_valid_for_rows"]
    if case["stamps"]:
        assert f"{fresh.generation} {fresh.stamp:x}" == case["stamps"]


@pytest.mark.parametrize("case", VECTORS["tokens"])
def test_tokens(case):
    assert str(Token.parse(case["text"])) == (case["text"] if case["valid"] else str(UNCOVERED))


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


@pytest.mark.parametrize("want", [want for want in VECTORS["wants"] if "keys" in want])
def test_wants(want):
    head = {name: value for name, value in want.items() if name != "keys"}
    assert list(map(json.loads, messages(head, "keys", want["keys"]))) == [want]


@pytest.mark.parametrize("case", VECTORS["key_marks"])
def test_key_marks(case):
    assert key_marks(KeyRanges(**case["keys"]), case["parameters"], [], case["salt"]) == case["marks"]
