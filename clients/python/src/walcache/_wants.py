"""Asks the daemon for rows, plans and probes, and sends it the counts that `walcache top` shows."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.json import encode

from ._backoff import Backoff, Recent
from ._freshness import Token
from ._keys import Parts
from ._manifest import CachedTable, Settings
from ._plans import KnownText
from ._redis import Redis
from ._stats import Route

MAX_BYTES = 64 * 1024
COUNTS_SECONDS = 5.0
_MAX_COUNTED = 1000
_MAX_REMEMBERED = 10_000
_MAX_PAUSE_SECONDS = 30
_PROBE_SECONDS = 0.2
# The daemon's read of a wanted row costs Postgres about twice what a hit saves.
_ROW_TRIAL_EVERY, _WANTS_PER_HIT = 64, 0.5


class Counts(Struct):
    statement: str
    schemas: tuple[str, ...]
    hits: int = 0
    misses: Counter[str] = field(default_factory=Counter)
    outdated_by: Counter[str] = field(default_factory=Counter)
    postgres_ms: float = 0.0


def messages(head: Mapping[str, str], name: str, items: Sequence[Any]) -> Iterator[bytes]:
    """Splits the items among as many wants as it takes."""
    message = encode({**head, name: items})
    if len(message) <= MAX_BYTES:
        yield message
    elif len(items) > 1:
        yield from messages(head, name, items[: len(items) // 2])
        yield from messages(head, name, items[len(items) // 2 :])


class Wants:
    """Callers have seen their own database's marker in Redis."""

    def __init__(self, redis: Redis) -> None:
        self._redis, self._lock = redis, threading.Lock()
        self.recent = Recent()
        self._row_backoffs: dict[tuple[str, str | None], Backoff] = defaultdict(lambda: Backoff(_ROW_TRIAL_EVERY))
        self._unfilled: dict[int, tuple[float, float]] = {}
        """For the hash of each row that was wanted and has not hit since: when, and the pause before the next."""
        self._probe_wanted_at = -math.inf
        self._counts: dict[KnownText, Counts] = {}

    def rows(self, table: CachedTable | None, lookup: str | None, keys: Sequence[Parts]) -> None:
        """A want costs Postgres a second read, so a crawler's are thinned out, and so are those that bring nothing."""
        # A hashed key is a secret, and anyone who may subscribe would see it.
        if not (table and keys) or table.options.hash_key or table.settings.wants is False:
            return
        now, backoff = time.monotonic(), self._row_backoffs[table.name, lookup]
        hashes = [hash((table.name, lookup, key)) for key in keys]
        if not backoff.admits(sum(map(self.recent.recurs, hashes)) > 0, now):
            return
        backoff.stored()
        if len(self._unfilled) > _MAX_REMEMBERED:
            self._unfilled = {}
        due = []
        for key, hashed in zip(keys, hashes, strict=True):
            wanted_at, pause = self._unfilled.get(hashed, (-math.inf, 0.025))
            if now - wanted_at >= pause:
                self._unfilled[hashed] = now, min(2 * pause, _MAX_PAUSE_SECONDS)
                due.append(key)
        head = {"table": table.name} | ({"by": lookup} if lookup else {})
        self._publish(table.settings, messages(head, "keys", due) if due else ())

    def row_hit(self, table: CachedTable, lookup: str | None, key: Parts) -> None:
        self._row_backoffs[table.name, lookup].repay(_WANTS_PER_HIT)
        if self._unfilled:
            self._unfilled.pop(hash((table.name, lookup, key)), None)

    def plan(self, settings: Settings, known: KnownText) -> Route:
        """Gives why the statement has no plan."""
        message = encode({"statement": known.text, "schemas": known.schemas})
        if len(message) > MAX_BYTES:
            return Route.TOO_LARGE
        if (now := time.monotonic()) - known.wanted_at >= known.want_pause:
            known.wanted_at, known.want_pause = now, min(max(1, 2 * known.want_pause), _MAX_PAUSE_SECONDS)
            self._publish(settings, [message])
        return Route.NO_PLAN

    def probe(self, settings: Settings, barrier: Token) -> None:
        if (now := time.monotonic()) - self._probe_wanted_at >= _PROBE_SECONDS:
            self._probe_wanted_at = now
            self._publish(settings, [encode({"probe": f"{barrier.position:x}"})])

    def count(
        self, settings: Settings, known: KnownText, route: Route | None, seconds: float, outdated_by: Sequence[str]
    ) -> None:
        """Counts one read of a statement. With no route it was a hit."""
        with self._lock:
            is_first, counts = not self._counts, self._counts.get(known)
            if counts is None:
                if len(self._counts) >= _MAX_COUNTED:
                    return
                counts = self._counts[known] = Counts(known.text, known.schemas)
            if route:
                counts.misses[route.value] += 1
                counts.postgres_ms += seconds * 1000
                counts.outdated_by.update(outdated_by)
            else:
                counts.hits += 1
        if is_first:
            self._redis.io.spawn(self._report(settings))

    async def _report(self, settings: Settings) -> None:
        await self._redis.io.wait(COUNTS_SECONDS)
        with self._lock:
            counts, self._counts = list(self._counts.values()), {}
        self._publish(settings, messages({}, "counts", counts))

    def _publish(self, settings: Settings, wants: Iterable[bytes]) -> None:
        for want in wants:
            self._redis.write(("PUBLISH", f"{settings.prefix}:~want", want), len(want))
