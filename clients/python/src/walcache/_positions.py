"""Makes the tokens of exact reads from Postgres's answers about its WAL position. It does no I/O."""

import enum
import math
import threading

from ._freshness import Token


class Change(enum.IntEnum):
    """What a statement of this process may have changed. Each includes those before it."""

    SESSION = 1
    ROWS = 2
    CATALOG = 3


class Positions:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: tuple[float, Token | None] = -math.inf, None
        self._snapshot, self._first_insert = "", 0
        self._floor = Token("", 0)
        self._changed_at = dict.fromkeys(Change, -math.inf)
        self._uncovered: set[Change] = set()
        """The kinds of change after whose latest no question has been sent."""
        self.barrier: Token | None = None
        """Nothing may be served until a probe has begun above it."""
        self.overdue: tuple[float, Token] | None = None
        """When a wait failed, and for which token. Nobody waits again until that is covered."""

    def note(self, change: Change, now: float) -> None:
        """Call it once the change has been committed."""
        with self._lock:
            for kind in Change.ROWS, Change.CATALOG:
                if kind <= change:
                    self._changed_at[kind] = now
                    self._uncovered.add(kind)

    @property
    def is_barrier_due(self) -> bool:
        """The process has changed the catalog, and the next answer will say where."""
        return Change.CATALOG in self._uncovered

    def token(self, since: float, allow_stale: float) -> Token | None:
        """The answer to a question that was sent at `since` or later, or `allow_stale` before but after own writes."""
        sent, token = self._latest
        own = self._changed_at[Change.ROWS if allow_stale else Change.CATALOG]
        return token if sent >= max(since - allow_stale, own) else None

    def answered(self, answer: str, sent: float) -> Token:
        """Takes what `position()` gave for a question that was sent at that time."""
        marker, safe_text, insert_text, snapshot = answer.split(" ", 3)
        insert = int(insert_text, 16)
        with self._lock:
            if marker != self._floor.marker:
                self._floor, self._snapshot, self.barrier = Token(marker, 0), "", None
            if snapshot != self._snapshot:
                self._snapshot, self._first_insert = snapshot, insert
            # A commit of our own may not have been flushed.
            if Change.ROWS in self._uncovered:
                self._floor = Token(marker, insert).combine(self._floor)
            if Change.CATALOG in self._uncovered:
                self.barrier = Token(marker, insert).combine(self.barrier)
            self._uncovered = {kind for kind in self._uncovered if self._changed_at[kind] > sent}
            # Nothing has committed since that first insert position, so it is enough.
            token = Token(marker, min(max(int(safe_text, 16), self._floor.position), self._first_insert))
            if sent >= self._latest[0]:
                self._latest = sent, token
            return token
