import enum
import logging
import threading
from typing import TypedDict

log = logging.getLogger("walcache")


class Route(enum.Enum):
    """How a read was answered. All but the first two are reasons for a fallback."""

    HIT = "hit"
    MISS = "miss"
    REDIS_DOWN = "redis_down"
    NOT_FRESH = "not_fresh"
    TOKEN = "token"
    UNMANAGED = "unmanaged"
    UNDECODABLE = "undecodable"
    NO_TABLE = "no_table"
    RESTRICTED = "restricted"
    LOCKING = "locking"
    VOLATILE = "volatile"
    TOO_LARGE = "too_large"
    TRANSACTION = "transaction"


class Stats(TypedDict):
    """Counts since the cache was made, or since the process forked. Each key, list or query counts once."""

    hits: int
    misses: int
    fallbacks: dict[str, int]


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hits = 0
        self._others: dict[Route, int] = {route: 0 for route in Route if route is not Route.HIT}

    def hit(self, count: int = 1) -> None:
        with self._lock:
            self._hits += count

    def record(self, route: Route, subject: str) -> None:
        """Counts a read that Postgres answers. `subject` is logged, so it must hold no value."""
        with self._lock:
            self._others[route] += 1
        log.debug("%s is read from Postgres: %s", subject, route.value)

    def stats(self) -> Stats:
        with self._lock:
            hits, others = self._hits, {route.value: count for route, count in self._others.items()}
        return Stats(hits=hits, misses=others.pop("miss"), fallbacks=others)
