"""A statement as psycopg would send it: the lexer's text, and every value that goes with it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from psycopg.abc import AdaptContext
from psycopg.adapt import PyFormat, Transformer

from ._lexer import Lexed, Value, lex
from ._postgres import Params
from ._stats import Route

MAX_LENGTH = 1 << 20
_MAX_REMEMBERED = 8 << 10
_PLACEHOLDER = re.compile(r"%(?:\(([^)]+)\))?(.?)", re.DOTALL)


class Statement(NamedTuple):
    text: str
    constants: tuple[Value, ...]
    params: Sequence[Any]

    def quick_hash(self) -> int:
        """Cheap, and good enough to tell whether values recur."""
        return hash((self.text, self.constants, repr(self.params)))

    def dump_params(self, context: AdaptContext) -> list[Value]:
        if not self.params:
            return []
        transformer = Transformer(context)
        return [(0, None) if value is None else _dump(transformer, value) for value in self.params]


def _dump(transformer: Any, value: object) -> Value:
    dumper = transformer.get_dumper(value, PyFormat.TEXT)
    dumped = dumper.dump(value)
    return dumper.oid, None if dumped is None else bytes(dumped).decode()


def bind(sql: str, params: Params, inline_with: AdaptContext | None = None) -> Statement | Route:
    """`inline_with` is for a cursor that writes the parameters into the statement, as Django's does by default."""
    try:
        if inline_with and params is not None:
            quote = Transformer(inline_with).as_literal
            sql, params = sql % tuple(["NULL" if value is None else quote(value).decode() for value in params]), None
        if len(sql) > MAX_LENGTH:
            return Route.TOO_LARGE
        lexed, names = (_remembered if len(sql) <= _MAX_REMEMBERED else _lex_template)(sql, params is not None)
        given: Any = params or ()
        if lexed and (len(given) == len(names) or (names and isinstance(names[0], str))):
            return Statement(*lexed, [given[name] for name in names])
    except Exception:
        # A dumper can raise anything. If the fault is the caller's, the driver will name it.
        pass
    return Route.UNSUPPORTED


def _lex_template(sql: str, has_placeholders: bool) -> tuple[Lexed | None, tuple[str | int, ...]]:
    """Also gives the name or the position of each parameter."""
    numbers: dict[str | int, int] = {}

    def number(placeholder: re.Match[str]) -> str:
        if placeholder[0] == "%%":
            return "%"
        if placeholder[2] not in ("s", "t"):
            raise ValueError("a binary parameter has another type than its text")
        return f"${numbers.setdefault(placeholder[1] or len(numbers), len(numbers) + 1)}"

    # No digest can be taken of a lone surrogate.
    sql.encode()
    return lex(_PLACEHOLDER.sub(number, sql) if has_placeholders else sql), tuple(numbers)


_remembered = lru_cache(maxsize=1024)(_lex_template)
