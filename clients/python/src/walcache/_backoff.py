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
    last_stamps: object = None
    paused_until: float = 0.0


class Backoff:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._streaks: LRUCache[Hashable, _Streak] = LRUCache(1000)

    def hit(self, shape: Hashable) -> None:
        if shape in self._streaks:
            with self._lock:
                self._streaks.pop(shape, None)

    def miss(self, shape: Hashable, outdated_by: object, now: float) -> bool:
        """Gives whether to store a new entry. `outdated_by` is the current stamps, if an outdated one was found."""
        with self._lock:
            streak = self._streaks.setdefault(shape, _Streak())
            # One change counts once, however many entries it has outdated.
            if outdated_by and outdated_by != streak.last_stamps and now >= streak.paused_until:
                streak.count, streak.last_stamps = streak.count + 1, outdated_by
                if streak.count == LIMIT:
                    streak.count, streak.paused_until = 0, now + PAUSE_SECONDS
            return now >= streak.paused_until
