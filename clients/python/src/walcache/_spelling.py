"""Python values as the JSON of a row spells them, which is also text that Postgres accepts."""

import enum
from datetime import date, datetime, time, timezone
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from uuid import UUID

from ._keys import Parts

MAX_KEY_BYTES = 32 * 1024


def spell(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID | IPv4Address | IPv6Address | IPv4Network | IPv6Network):
        return str(value)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return spell(value.astimezone(timezone.utc).replace(tzinfo=None)) + "+00:00"
    if isinstance(value, datetime | time):
        return value.isoformat().rstrip("0") if value.microsecond and not value.tzinfo else value.isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, float):
        return float.__repr__(value).removesuffix(".0")
    if isinstance(value, bytes | bytearray | memoryview):
        return "\\x" + value.hex()
    if isinstance(value, enum.Enum):
        return value.name
    raise TypeError(f"{type(value).__name__} cannot be a key or a condition: give the value as a string")


def spell_key(key: object) -> Parts:
    parts = tuple(map(spell, key)) if isinstance(key, tuple) else (spell(key),)
    if len("".join(parts).encode()) > MAX_KEY_BYTES:
        raise ValueError(f"a key may have {MAX_KEY_BYTES} bytes at most")
    return parts
