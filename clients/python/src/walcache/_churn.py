"""Stops storing the entries of a statement, or of a shape of list, that keep being outdated before they are read."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache

LIMIT = 8
PAUSE_SECONDS = 5.0


@dataclass(slots=True)
class _Streak:
    count: int = 0
    last_entry: int | None = None
    paused_until: float = 0.0


class Churn:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streaks: LRUCache[Hashable, _Streak] = LRUCache(1000)

    def hit(self, shape: Hashable) -> None:
        if shape in self._streaks:
            with self._lock:
                self._streaks.pop(shape, None)

    def miss(self, shape: Hashable, outdated_entry: bytes | None, now: float) -> bool:
        """Gives whether to store a new entry."""
        with self._lock:
            streak = self._streaks.setdefault(shape, _Streak())
            # An entry counts once, however often it is read before its successor arrives.
            if outdated_entry and hash(outdated_entry) != streak.last_entry and now >= streak.paused_until:
                streak.count, streak.last_entry = streak.count + 1, hash(outdated_entry)
                if streak.count == LIMIT:
                    streak.count, streak.paused_until = 0, now + PAUSE_SECONDS
            return now >= streak.paused_until
