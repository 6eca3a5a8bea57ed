"""What can be told of a statement from its text. Each answer errs towards asking Postgres."""

import re
from functools import lru_cache
from typing import NamedTuple

_QUOTED = re.compile(
    r"""--[^\n]*|/\*.*?\*/|(?<![\w$])e'(?:[^'\\]|\\.|'')*'|'[^']*'|"(?:[^"]|"")*"|(?<![\w$])\$(\w*)\$.*?\$\1\$""",
    re.DOTALL | re.IGNORECASE,
)
_LOCKS = re.compile(r"\bfor\s+(?:no\s+key\s+update|update|key\s+share|share)\b")
_WRITES = re.compile(r"\b(?:insert|update|delete|merge|into)\b")
_CALLS = re.compile(r'(%?[\w$."]+)\s*\(')
RELATIVE_TIME = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.IGNORECASE)
_VOLATILE_WORDS = re.compile(
    r"\b(?:current_(?:date|time|timestamp)|localtime|localtimestamp|session_user|system_user|tablesample)\b"
)
VOLATILE_FUNCTIONS = re.compile(
    r"now|age|timeofday|(?:clock|statement|transaction)_timestamp|random\w*|array_(?:shuffle|sample)|gen_random_\w+"
    r"|gen_salt|uuid_generate_\w+|uuidv\d|current_(?:setting|query)|currval|lastval|version|txid_\w+|inet_\w+_(?:addr|port)"
    r"|has_\w+_privilege|to_reg\w+|\w+_description"
)
_SIDE_EFFECTS = re.compile(r"nextval|setval|setseed|set_config|pg_\w+|lo_\w+|dblink\w*")


class Statement(NamedTuple):
    code: str
    """In lower case, without comments, and with nothing inside its strings and quoted names."""
    calls: frozenset[str]
    """Every word before a bracket: functions, and some keywords."""
    locks: bool
    writes: bool
    is_volatile: bool


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] in "-/":
        return " "
    if text[0] != '"':
        return "''"
    # A quoted function's name must stay in view.
    is_called = match.string[match.end() : match.end() + 1] == "("
    return re.sub(r"\W", "", text) if is_called else '""'


def _examine(sql: str) -> Statement:
    code = _QUOTED.sub(_blank, sql).lower()
    calls = frozenset(name.removeprefix("pg_catalog.") for name in _CALLS.findall(code))
    functions = [name.rpartition(".")[2] for name in calls]
    is_volatile = (
        _VOLATILE_WORDS.search(code)
        or any(VOLATILE_FUNCTIONS.fullmatch(name) or _SIDE_EFFECTS.fullmatch(name) for name in functions)
        or any(RELATIVE_TIME.search(quoted[0]) for quoted in _QUOTED.finditer(sql) if quoted[0][0] not in '"-/')
    )
    unlocked = _LOCKS.sub("", code)
    return Statement(code, calls, unlocked != code, bool(_WRITES.search(unlocked)), bool(is_volatile))


_examine_again = lru_cache(maxsize=1024)(_examine)
MAX_REMEMBERED = 16 * 1024
"""The longest statement that is worth a place in memory."""


def examine(sql: str) -> Statement:
    return _examine_again(sql) if len(sql) <= MAX_REMEMBERED else _examine(sql)
