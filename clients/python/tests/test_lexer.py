import json
import random
import re
from contextlib import suppress

import psycopg
from sandbox import ROOT

from walcache._lexer import lex
from walcache._statement import bind
from walcache._stats import Route

INSIDE = ["'", "''", "\\", "\\'", "\\\\", '"', "$$", "$a$", "--", "/*", "*/", "\n", "\r", " ", ";", "é", "7", "secret"]
BETWEEN = [",", ",", ", ", " || ", "||", "+", "-", "- -", "*", "/", "", " ", "\n", "::text,", "."]
_TOKEN = re.compile(r"""("[^"]*"|[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*|\$\d+)|''|1\.0|1""")


def test_the_cases_that_all_readers_share():
    for case in json.loads((ROOT / "docs/lexer-vectors.json").read_text())["cases"]:
        expected = case["text"] and (case["text"], tuple(map(tuple, case["constants"])))
        assert lex(case["sql"]) == expected, case["sql"]


def random_text(rng):
    def inside():
        return "".join(rng.choices(INSIDE, k=rng.randrange(4)))

    def gap():
        return rng.choice(["", "", "", " ", "\t\n", f"/*{inside()}*/", f"/*/*{inside()}*/*/", f"--{inside()}\n"])

    def value():
        number = rng.choice(["7", "007", "2.5", ".5", "3.", "1e3", "4E-2", "0x1f", "1_000"])
        strings = [f"{prefix}'{inside()}'" for prefix in ("", "", "", "E", "e", "text", "N", "U&")]
        tagged = [f"{tag}{inside()}{tag}" for tag in ("$$", "$a$")]
        return rng.choice([number, number, *strings, *tagged]) + rng.choice(["", "", "", f' as "{inside()}x"', " a$1"])

    values = [gap() + value() + gap() for _ in range(rng.randrange(1, 4))]
    return (
        f"{gap()}select " + "".join(v + rng.choice(BETWEEN) for v in values[:-1]) + values[-1] + rng.choice(["", ";"])
    )


def rebuild(lexed):
    """The text with each constant back in its place, in one plain spelling."""
    constants = iter(lexed.constants)

    def put_back(token):
        if token[1]:
            return token[1]
        type_oid, value = next(constants)
        return value if type_oid else "'" + value.replace("'", "''") + "'"

    sql = _TOKEN.sub(put_back, lexed.text)
    assert next(constants, None) is None
    return sql


def test_postgres_sees_the_same_tokens_in_random_texts(postgres):
    rng, compared = random.Random(21), 0
    with psycopg.connect(postgres.url(), autocommit=True, options="-clog_min_messages=panic") as connection:

        def answer(sql):
            with suppress(psycopg.DatabaseError):
                cursor = connection.execute(sql)
                return [(c.name, c.type_code) for c in cursor.description], cursor.fetchall(), cursor.nextset()

        for sql in (random_text(rng) for _ in range(4000)):
            if (lexed := lex(sql)) and (expected := answer(sql)):
                compared += 1
                assert answer(rebuild(lexed)) == expected, sql
                assert "secret" not in re.sub('"[^"]*"', "", lexed.text) or "secret" in str(expected[0]), sql
    assert compared > 1000


def test_placeholders_are_numbered_or_written_in():
    assert bind("select %s, '%%', %s", [7, "x"]) == ("select $1, '', $2", ((0, "%"),), [7, "x"])
    assert bind("select %(b)s, %(a)s, %(b)s", {"a": 1, "b": 2, "c": 3}) == ("select $1, $2, $1", (), [2, 1])
    assert bind("select 7 %s", None) == ("select 1 %s", ((20, "7"),), [])
    inlined = bind("select 1-%s, %s, %s", [-7, "it's \\", None], psycopg.adapters)
    assert inlined == ("select 1- -1, '', NULL", ((20, "1"), (20, "7"), (0, "it's \\")), [])
    for sql, params in ("select %s", []), ("select %b", ["x"]), ("select %(a)s", {}), ("select '\ud800'", None):
        assert bind(sql, params) is Route.UNSUPPORTED
    assert bind("select " + "1," * 600_000, None) is Route.TOO_LARGE
