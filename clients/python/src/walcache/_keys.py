"""The keys of docs/protocol.md, and how their values are read."""

import enum
import zlib
from collections.abc import Iterable
from datetime import date, datetime, time, timezone
from decimal import Decimal
from hashlib import sha256
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any, TypeAlias
from uuid import UUID

import msgspec
from msgspec import Struct

Parts: TypeAlias = tuple[str, ...]
MAX_KEY_BYTES = 32 * 1024
HOME_TAG = "{00}"
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%:{}"}


def digest(texts: Iterable[str | None]) -> str:
    pieces = [b"\xff" * 8 if text is None else len(data := text.encode()).to_bytes(8, "big") + data for text in texts]
    return sha256(b"".join(pieces)).hexdigest()


def short(texts: Iterable[str | None]) -> str:
    return digest(texts)[:32]


def bucket_tag(key: str) -> str:
    return f"{{{zlib.crc32(key.encode()) % 64:02o}}}"


def hint_key(prefix: str, table: str, version: str, lookup: str, values: Parts) -> str:
    return f"{prefix}:~hint:{table}:{version}:{digest([lookup, *values])}"


def parse(decoder: Any, stored: object) -> Any:
    """Decodes a value with msgspec. Redis can hold anything, and what is not as expected gives None."""
    try:
        return decoder.decode(stored) if isinstance(stored, bytes) else None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


class Segment(Struct):
    before: str
    part: int | None
    after: str


class Pattern(Struct):
    segments: list[Segment]
    hashed: bool

    def key(self, parts: Parts) -> str:
        texts = [sha256(part.encode()).hexdigest() if self.hashed else part.translate(_ESCAPES) for part in parts]
        return ":".join([s.before + ("" if s.part is None else texts[s.part]) + s.after for s in self.segments])


def to_text(value: object) -> str:
    """A value as the JSON of a row has it, which is also text that Postgres accepts."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID | IPv4Address | IPv6Address | IPv4Network | IPv6Network):
        return str(value)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return to_text(value.astimezone(timezone.utc).replace(tzinfo=None)) + "+00:00"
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


def key_parts(key: object) -> Parts:
    parts = tuple(map(to_text, key)) if isinstance(key, tuple) else (to_text(key),)
    if len("".join(parts).encode()) > MAX_KEY_BYTES:
        raise ValueError(f"a key may have {MAX_KEY_BYTES} bytes at most")
    return parts
