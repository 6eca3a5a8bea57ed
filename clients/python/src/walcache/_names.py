"""Table names: as users type them, as SQL quotes them, and as keys have them."""

import re

from ._errors import TableError

_PART = r'"(?:[^"\0]|"")+"|[^".\0]+'
_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%:{}.~"}


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def table_in_keys(schema: str, name: str) -> str:
    escaped = name.translate(_ESCAPES)
    return escaped if schema == "public" else f"{schema.translate(_ESCAPES)}.{escaped}"


def candidates(typed: str) -> tuple[str, ...]:
    """What `typed` can mean, as SQL, most literal first: each unquoted part as it is, or in lower case."""
    match = _NAME.fullmatch(typed.strip())
    if not match:
        raise TableError(f"{typed!r} is not a table name: write table or schema.table, with double quotes as in SQL")
    schemas, names = _meanings(match[1] or "public"), _meanings(match[2])
    return tuple(dict.fromkeys(f"{schema}.{name}" for schema in schemas for name in names))


def _meanings(part: str) -> list[str]:
    # Postgres folds only ASCII, as `bytes.lower` does.
    return [part] if part.startswith('"') else [quote(part), quote(part.encode().lower().decode())]
