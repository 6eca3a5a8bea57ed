import enum
import logging
import threading
from typing import TypedDict

log = logging.getLogger("walcache")


class Route(enum.Enum):
    """Why Postgres answered a read. The first two are misses, and the rest are fallbacks."""

    COLD = "cold"
    OUTDATED = "outdated"
    BACKED_OFF = "backed_off"
    LOCKING = "locking"
    NO_PLAN = "no_plan"
    NO_TABLE = "no_table"
    NO_TOKEN = "no_token"
    NOT_FRESH = "not_fresh"
    REDIS_DOWN = "redis_down"
    RESTRICTED = "restricted"
    SESSION = "session"
    TOKEN = "token"
    TOO_LARGE = "too_large"
    TRANSACTION = "transaction"
    UNDECODABLE = "undecodable"
    UNMANAGED = "unmanaged"
    UNSUPPORTED = "unsupported"
    VOLATILE = "volatile"

    @classmethod
    def _missing_(cls, value: object) -> "Route":
        """A newer daemon may have more reasons to refuse."""
        return cls.UNSUPPORTED


class Bypass(Exception):
    """Ends a read's use of the cache, from however deep, and sends it to Postgres."""

    def __init__(self, route: Route) -> None:
        self.route = route


class Stats(TypedDict):
    """Counts since the cache was made, or since the process forked. Each key, list or query counts once."""

    hits: int
    misses: int
    fallbacks: dict[str, int]


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hits = 0
        self._others = dict.fromkeys(Route, 0)

    def hit(self, count: int = 1) -> None:
        with self._lock:
            self._hits += count

    def record(self, route: Route, subject: str, detail: str = "") -> None:
        """Counts a read that Postgres answers. The texts are logged, so they must hold no value."""
        with self._lock:
            self._others[route] += 1
        log.debug("read from Postgres as %s%s: %s", route.value, detail and f" ({detail})", subject)

    def stats(self) -> Stats:
        with self._lock:
            hits, others = self._hits, {route.value: count for route, count in self._others.items()}
        return Stats(hits=hits, misses=others.pop("cold") + others.pop("outdated"), fallbacks=others)
