"""Takes the comments and constants out of a statement. Tokens are all that the reader knows of SQL."""

import re
from typing import NamedTuple, TypeAlias

Value: TypeAlias = tuple[int, str | None]
"""The OID of a type or 0, and a text or None for SQL's null."""

_LETTER = "A-Za-z_\x80-\U0010ffff"
_IN_WORD = f"{_LETTER}0-9$"
_WORD = f"[{_LETTER}][{_IN_WORD}]*"
# A run of tokens that stay as they are is one match, so most statements take only a few.
_TOKEN = re.compile(
    rf"""(?P<gap>(?:[ \t\n\r\f]+|--[^\n\r]*)+)
    | (?P<comment>/\*)
    | (?P<kept>(?:
        "[^"]*" | \ (?![ \t\n\r\f;]|--|/\*|\Z) | (?![BbEeNnXx]'|[Uu]&){_WORD} | \$[0-9]+(?![.{_IN_WORD}])
        | [^{_IN_WORD} \t\n\r\f"';./-] | \.(?![0-9]) | /(?!\*) | -(?!-)
      )+)
    | '(?P<string>[^']*(?:''[^']*)*)'
    | [Ee]'(?P<escaped>(?:[^'\\]|\\[\\']|'')*)'
    | (?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)(?P<tagged>.*?)(?P=tag)
    | (?P<integer>[0-9]+)(?![.{_IN_WORD}])
    | (?P<decimal>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[Ee][-+]?[0-9]+)?)(?![.{_IN_WORD}])
    | (?P<end>;)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_ESCAPE = re.compile(r"\\(.)|'(')")
_READ = re.compile(f"[( ]*(?ai:select|with|table|values)(?![{_IN_WORD}])")
_NUMBERS = {"integer": ("1", 20), "decimal": ("1.0", 1700)}


class Lexed(NamedTuple):
    text: str
    constants: tuple[Value, ...]


def lex(sql: str) -> Lexed | None:
    """Gives None for what is not one read, or where Postgres could see other tokens."""
    if "\0" in sql or "\v" in sql:
        return None
    pieces: list[str] = []
    constants: list[Value] = []
    position, has_gap, has_ended = 0, False, False
    while position < len(sql):
        token = _TOKEN.match(sql, position)
        if not token:
            return None
        kind, position = token.lastgroup or "", token.end()
        if kind == "comment" and not (position := _end_of_comment(sql, position)):
            return None
        if kind in ("gap", "comment", "end"):
            has_gap, has_ended = True, has_ended or kind == "end"
            continue
        if has_ended:
            return None
        piece = token[kind]
        if kind in _NUMBERS:
            constants.append((_NUMBERS[kind][1], piece))
            piece = _NUMBERS[kind][0]
        elif kind != "kept":
            # Postgres joins two strings if there is a line break between them.
            if "".join(pieces[-2:]).endswith(("''", "'' ")):
                return None
            constants.append((0, _unescape(kind, piece)))
            piece = "''"
        pieces.append(f" {piece}" if has_gap and pieces else piece)
        has_gap = False
    text = "".join(pieces)
    return Lexed(text, tuple(constants)) if _READ.match(text) else None


def _end_of_comment(sql: str, position: int) -> int:
    """Gives 0 if it is unclosed."""
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return 0


def _unescape(kind: str, body: str) -> str:
    if kind == "escaped":
        return _ESCAPE.sub(r"\1\2", body)
    return body.replace("''", "'") if kind == "string" else body
