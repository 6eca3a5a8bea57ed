"""A statement's entry: its result as Postgres's own text, and what its tables' fresh keys said beforehand."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct
from psycopg.pq.abc import PGresult

from ._freshness import FreshKey
from ._keys import parse
from ._redis_url import Command

KIND = "python 2"
"""Goes into each entry's key, so that readers with another form of entry never meet these."""
MAX_SCORE = 2**53


class Dependency(NamedTuple):
    """One table of an entry. With no marks it was read whole."""

    generation: str
    stamp: int
    marks: list[str] | None

    def is_current(self, fresh: FreshKey) -> bool:
        return self.stamp == fresh.stamp and self.generation == fresh.generation

    def may_survive(self, fresh: FreshKey) -> bool:
        return self.marks is not None and self.stamp < fresh.stamp < MAX_SCORE and self.generation == fresh.generation

    def check(self, prefix: str, table: str, home: str) -> Command:
        epoch = self.generation.rpartition(" ")[2]
        return "ZMSCORE", f"{prefix}:~changes:{table}{home}", f"to:{epoch}", *(self.marks or ())

    def survives(self, fresh: FreshKey, reply: object) -> bool:
        """Judges the reply to a `check` that was sent after the fresh key was read."""
        if not isinstance(reply, list):
            return False
        span_end, *scores = [None if score is None else float(score) for score in reply]
        return (span_end or 0) >= fresh.stamp and all(
            not mark.startswith("from:") if score is None else score <= self.stamp
            for mark, score in zip(self.marks or (), scores, strict=True)
        )


class Entry(Struct, array_like=True):
    key: str
    catalog: str
    seconds: float
    """What Postgres took."""
    tables: list[Dependency]
    names: list[str]
    types: list[int]
    rows: list[list[bytes | None]]

    def is_current(self, fresh_keys: Sequence[FreshKey]) -> bool:
        return all(map(Dependency.is_current, self.tables, fresh_keys))

    def encode(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return _checksum(body) + body

    def memory(self, encoded: bytes) -> int:
        """Roughly the bytes that it takes in this process."""
        marks = sum(len(table.marks or ()) for table in self.tables)
        return 1000 + len(encoded) + 60 * marks + (len(self.rows) + 2) * (64 + 42 * len(self.types))


_ENTRY = msgspec.msgpack.Decoder(Entry)
MARKS = msgspec.json.Decoder(dict[str, list[str]])


def parse_entry(stored: bytes | None, key: str, table_count: int) -> Entry | None:
    entry: Entry | None = parse(_ENTRY, stored[4:]) if stored and stored[:4] == _checksum(stored[4:]) else None
    return entry if entry and entry.key == key and len(entry.tables) == table_count else None


def text_rows(result: PGresult, max_size: int) -> list[list[bytes | None]] | None:
    """Gives None as soon as they prove too large."""
    rows, columns = [], range(result.nfields)
    for number in range(result.ntuples):
        row = [result.get_value(number, column) for column in columns]
        max_size -= 1 + sum(len(value or b"") + 1 for value in row)
        if max_size < 0:
            return None
        rows.append(row)
    return rows


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "big")
