"""The read set of a table that a statement reads by its primary key alone, which takes no query."""

import re
from collections.abc import Sequence
from hashlib import sha256

from ._lexer import Value
from ._plans import KeyRanges, value_of

_MOST_KEYS = 1000
# No type, the integers, and text, which is cast or else makes the statement fail.
_INTEGER_INPUTS = frozenset({0, 705, 20, 21, 23, 25, 1043})
_INTEGER = re.compile("[+-]?[0-9]{1,19}")


def key_marks(keys: KeyRanges, params: Sequence[Value], constants: Sequence[Value], salt: str) -> list[str] | None:
    """None if there are too many keys, or a value is not plainly an integer."""
    found: list[int] = []
    for ends in keys.ranges:
        first, last = (_integer(value_of(number, params, constants)) for number in ends)
        if first is None or last is None or last - first >= _MOST_KEYS - len(found):
            return None
        found += range(first, last + 1)
    # An update or a delete leaves the old key under no column's name.
    texts = (f"{salt} {column} {key}" for key in found for column in (keys.column, ""))
    return [f"from:{keys.column}", *(sha256(text.encode()).hexdigest()[:16] for text in texts)]


def _integer(value: Value | None) -> int | None:
    oid, text = value or (0, None)
    return int(text) if oid in _INTEGER_INPUTS and text and _INTEGER.fullmatch(text) else None
