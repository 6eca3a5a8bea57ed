"""Reads fresh keys beside the keys that depend on them, and remembers the last of each while it is young."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ._flights import Flights
from ._freshness import FreshKey, PositionKey, Token, parse_fresh_key, parse_position_key
from ._keys import HOME_TAG
from ._manifest import CachedTable, Settings
from ._redis import Redis
from ._redis_url import Command
from ._stats import Bypass, Route

YOUNG_SECONDS = 0.010
EXACT_YOUNG_SECONDS = 0.100
"""For a read whose own token the key covers."""


class Sighting(NamedTuple):
    fresh: FreshKey
    reached: Token
    sent: float
    expires: float


Bucket: TypeAlias = tuple[list[Sighting] | None, list[bytes | None]]
"""A sighting for each table, or None unless all may be served, and the values of the bucket's other keys."""


class FreshKeys:
    def __init__(self, redis: Redis, *, keeps_young: bool, doubt_manifest: Callable[[], None]) -> None:
        self._redis, self._keeps_young, self._doubt_manifest = redis, keeps_young, doubt_manifest
        self._sightings: dict[tuple[str, str], Sighting] = {}
        self.written: set[str] = set()
        """The tables that have been seen to change. Most never are, and finding their marks would be wasted."""
        self._flights = Flights(redis.io)
        self.position: PositionKey | None = None
        """The home bucket's, as it was last read."""
        self._position_sent = -math.inf
        self.catalog: str | None = None
        """The last catalog epoch that any key had."""
        self.home = ""
        """The home bucket's tag, which is empty where keys have none. It is known after `find_home`."""

    async def find_home(self, settings: Settings) -> str:
        self.home = HOME_TAG if await self._redis.is_cluster() or settings.sharded else ""
        return self.home

    async def read(
        self,
        settings: Settings,
        tables: Sequence[CachedTable],
        keys: Mapping[str, list[str]],
        *first: Command,
        last: Sequence[Command] = (),
    ) -> tuple[list[Bucket], list[Any]]:
        """Reads each tag's keys with that bucket's fresh keys, in one round trip. Also gives the commands' replies."""
        commands = list(first)
        for tag, own in keys.items():
            fresh_keys = [f"{settings.prefix}:~fresh:{table.name}{tag}" for table in tables]
            if self._keeps_young:
                commands += [("PTTL", key) for key in fresh_keys]
            commands.append(("MGET", f"{settings.prefix}:~position{tag}", *fresh_keys, *own))
        sent = time.monotonic()
        replies = await self._redis.read([*commands, *last])
        buckets: list[Bucket] = []
        rest = iter(replies[len(first) :])
        for tag in keys:
            ttls = [next(rest) if self._keeps_young else 0 for _ in tables]
            stored_position, *values = next(rest)
            position = self._note_position(tag, parse_position_key(stored_position), sent)
            seen = [self._note(tables[n], tag, values[n], position, sent, ttl) for n, ttl in enumerate(ttls)]
            sightings = [sighting for sighting in seen if sighting]
            buckets.append((sightings if len(sightings) == len(tables) else None, values[len(tables) :]))
        return buckets, [*replies[: len(first)], *rest]

    def _note_position(self, tag: str, position: PositionKey | None, sent: float) -> PositionKey | None:
        if position:
            self.catalog = position.epoch.catalog
        else:
            self._redis.doubt()
            self._doubt_manifest()
        if tag == self.home and sent >= self._position_sent:
            self.position, self._position_sent = position, sent
        return position

    def _note(
        self, table: CachedTable, tag: str, stored: bytes | None, position: PositionKey | None, sent: float, ttl: object
    ) -> Sighting | None:
        fresh = parse_fresh_key(stored)
        if not (fresh and table.accepts(fresh) and fresh.revision == table.revision):
            self._doubt_manifest()
        if not (fresh and table.accepts(fresh)):
            self._sightings.pop((table.name, tag), None)
            return None
        self.catalog = fresh.epoch.catalog
        # Redis counts whole milliseconds, so the key may have up to one less to live.
        sighting = Sighting(fresh, fresh.reached(position), sent, sent + (ttl - 1) / 1000 if type(ttl) is int else sent)
        before = self._sightings.setdefault((table.name, tag), sighting)
        if before.fresh.stamp != fresh.stamp:
            self.written.add(table.name)
        if before.sent < sent:
            self._sightings[table.name, tag] = sighting
        return sighting

    def young(self, table: CachedTable, tag: str, *, is_exact: bool) -> Sighting | None:
        seen, now = self._sightings.get((table.name, tag)), time.monotonic()
        if seen and now < seen.expires and now - seen.sent < (EXACT_YOUNG_SECONDS if is_exact else YOUNG_SECONDS):
            return seen if table.accepts(seen.fresh) else None
        return None

    async def current_position(self, settings: Settings, max_age: float) -> PositionKey:
        """Reads it again if it is older than that, or was missing."""
        if time.monotonic() - self._position_sent > (max_age if self.position else min(max_age, YOUNG_SECONDS)):
            home = await self.find_home(settings)
            await self._flights.share("position", lambda: self.read(settings, [], {home: []}))
        if not (position := self.position):
            raise Bypass(Route.NOT_FRESH)
        return position
