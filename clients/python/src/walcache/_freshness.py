"""Tokens, and what a fresh key vouches for."""

import re
from typing import NamedTuple

from ._errors import TokenError
from ._stats import Route

_TOKEN = re.compile(r"1-([0-9a-fA-F.]{1,64})-([0-9a-fA-F]{1,16})")
_FRESH = re.compile(rb"1 ([^ ]+) ([^ ]+) ([0-9a-fA-F]{1,16})(?: ([^ ]+) ([^ ]+) ([^ ]+))?(?: |\Z)")


class Token(NamedTuple):
    marker: bytes
    position: int

    @classmethod
    def parse(cls, text: str) -> "Token":
        match = _TOKEN.fullmatch(text)
        if not match:
            raise TokenError("that is not a token")
        return cls(match[1].encode(), int(match[2], 16))

    @classmethod
    def given(cls, text: str | None) -> "Token | None":
        """A caller's token, which may come from a cookie. A damaged one can only send reads to Postgres."""
        if not text:
            return None
        return cls.parse(text) if _TOKEN.fullmatch(text) else UNCOVERED

    def __str__(self) -> str:
        return f"1-{self.marker.decode()}-{self.position:x}"

    def combine(self, other: "Token | None") -> "Token":
        if other is None:
            return self
        return max(self, other) if self.marker == other.marker else UNCOVERED

    def covers(self, other: "Token | None") -> bool:
        return other is None or (other.marker == self.marker and other.position <= self.position)


UNCOVERED = Token(b"0", 0)
"""No fresh key covers it."""


class Verdict(NamedTuple):
    refusal: Route | None
    """Why the key does not vouch for rows."""
    stamps: bytes | None = None
    """Given only if it vouches for entries too."""
    reached: Token = UNCOVERED
    is_news: bool = False
    """The key tells of another manifest than the one that is known."""


class Expected(NamedTuple):
    """What the manifest in the reader's own database says of a table."""

    version: bytes
    marker: bytes | None
    revision: bytes
    has_own_bound: bool

    def judge(self, fresh: bytes | None, token: Token | None) -> Verdict:
        match = _FRESH.match(fresh or b"")
        if not match:
            return Verdict(Route.NOT_FRESH)
        version, marker, position, revision, epoch, stamp = match.groups()
        if version != self.version or marker != self.marker:
            return Verdict(Route.NOT_FRESH, is_news=True)
        if self.has_own_bound and revision is None:
            return Verdict(Route.NOT_FRESH)
        reached = Token(marker, int(position, 16))
        if not reached.covers(token):
            return Verdict(Route.TOKEN)
        if revision != self.revision:
            return Verdict(None, is_news=revision is not None)
        return Verdict(None, b" ".join((version, marker, revision, epoch, stamp)), reached)
