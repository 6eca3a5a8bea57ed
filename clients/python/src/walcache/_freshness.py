"""Tokens, fresh keys and position keys."""

import re
from functools import lru_cache
from typing import NamedTuple

_HEX = "([0-9a-fA-F]{1,16})"
_TOKEN = re.compile(f"1-([0-9a-fA-F.]{{1,64}})-{_HEX}")
_FIELD = "([!-~]+)"
_FRESH = re.compile(rf"1 {_FIELD} {_FIELD} {_HEX} {_FIELD} {_FIELD} {_HEX} {_FIELD}(?: |\Z)")
_POSITION = re.compile(rf"1 {_FIELD} {_HEX} {_FIELD}(?: |\Z)")


class Token(NamedTuple):
    marker: str
    position: int

    @classmethod
    def parse(cls, text: str) -> "Token":
        """The text may come from a cookie. A damaged one can only send reads to Postgres."""
        match = _TOKEN.fullmatch(text)
        return cls(match[1], int(match[2], 16)) if match else UNCOVERED

    def __str__(self) -> str:
        return f"1-{self.marker}-{self.position:x}"

    def combine(self, other: "Token | None") -> "Token":
        if other is None:
            return self
        return max(self, other) if self.marker == other.marker else UNCOVERED

    def covers(self, other: "Token") -> bool:
        return other.marker == self.marker and other.position <= self.position


UNCOVERED = Token("0", 0)
"""No fresh key covers it."""


class Epoch(NamedTuple):
    """A boot marker and a catalog epoch. What Postgres says of a session holds for one."""

    marker: str
    catalog: str


class FreshKey(NamedTuple):
    version: str
    revision: str
    probed: int
    stamp: int
    epoch: Epoch
    generation: str
    """All that must stay the same for two stamps to be comparable. It ends with the table's epoch."""

    def reached(self, position: "PositionKey | None") -> Token:
        """The latest token that it covers, beside a position key from the same `MGET`."""
        probed = Token(self.epoch.marker, self.probed)
        return position.applied if position and position.applied.covers(probed) else probed


class PositionKey(NamedTuple):
    applied: Token
    epoch: Epoch


@lru_cache(maxsize=256)
def parse_fresh_key(value: bytes | None) -> FreshKey | None:
    match = value and _FRESH.match(value.decode("latin-1"))
    if not match:
        return None
    version, marker, probed, revision, table_epoch, stamp, catalog = match.groups()
    generation = f"{version} {marker} {revision} {table_epoch}"
    return FreshKey(version, revision, int(probed, 16), int(stamp, 16), Epoch(marker, catalog), generation)


@lru_cache(maxsize=16)
def parse_position_key(value: bytes | None) -> PositionKey | None:
    match = value and _POSITION.match(value.decode("latin-1"))
    return PositionKey(Token(match[1], int(match[2], 16)), Epoch(match[1], match[3])) if match else None
