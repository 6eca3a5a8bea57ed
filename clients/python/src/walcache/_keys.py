"""The keys of docs/protocol.md."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple, TypeAlias

from msgspec import Struct

Parts: TypeAlias = tuple[str, ...]
MAX_MEMBERS = 1000
_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%:{}"}


def digest(texts: Iterable[str | None]) -> str:
    pieces = [b"\xff" * 8 if text is None else len(data := text.encode()).to_bytes(8, "big") + data for text in texts]
    return sha256(b"".join(pieces)).hexdigest()


def short(texts: Iterable[str | None]) -> str:
    return digest(texts)[:32]


def member_digest(row: bytes) -> str:
    return sha256(row).hexdigest()[:32]


def bucket_tag(key: str) -> str:
    return f"{{{zlib.crc32(key.encode()) % 64:02o}}}"


def hint_key(prefix: str, table: str, version: int, lookup: str, values: Parts) -> str:
    return f"{prefix}:~hint:{table}:{version}:{digest([lookup, *values])}"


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


class ListSpec(NamedTuple):
    """A list, with its values spelled and its sort keys as `(column, "asc" or "desc")`."""

    where: Mapping[str, str | None]
    order_by: Sequence[tuple[str, str]]
    limit: int | None
    offset: int

    def entry_key(self, prefix: str, table: str) -> str:
        texts: list[str | None] = [str(len(self.where))]
        # Code points sort as their UTF-8 does.
        for column in sorted(self.where):
            texts += column, self.where[column]
        texts.append(str(len(self.order_by)))
        for sort_key in self.order_by:
            texts += sort_key
        texts += None if self.limit is None else str(self.limit), str(self.offset)
        return f"{prefix}:~list:{table}:{short(texts)}"

    def group_key(self, prefix: str, table: str, groupings: Iterable[Sequence[str]]) -> str | None:
        fitting = [columns for columns in groupings if all(column in self.where for column in columns)]
        if not fitting:
            return None
        texts = [text for column in max(fitting, key=len) for text in (column, self.where[column])]
        return f"{prefix}:~group:{table}:{short(texts)}"
