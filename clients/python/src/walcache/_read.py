"""One call's demands on freshness, and its way to the session that would run it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from functools import partial

from ._database import Database, RelationKey
from ._fresh_keys import Sighting
from ._freshness import Epoch, FreshKey, Token
from ._io import T
from ._plans import Plan
from ._postgres import Link, Use
from ._relation import Relation
from ._session import Session
from ._stats import Bypass, Route

MIN_WAIT_SECONDS, MAX_WAIT_SECONDS = 0.002, 0.100
_EPOCH_SECONDS = 5.0


class Read(ABC):
    may_join = True
    """Whether it may wait for another's query. That could be waiting for a lock that this caller holds."""
    shares_errors = True
    """Whether another's query fails only as this caller's would, as on one pool."""

    def __init__(self, database: Database, given: Token | None, *, is_exact: bool, allow_stale: float) -> None:
        self.database, self.given, self.is_exact, self._allow_stale = database, given, is_exact, allow_stale
        self.arrived = time.monotonic()
        self._token: Token | None = None
        self._waits_since = 0.0
        self.route: Route | None = None
        """Why its last statement was no hit."""

    @abstractmethod
    async def borrow(self, use: Use[T]) -> T: ...

    @abstractmethod
    async def session(self, epoch: Epoch) -> Session:
        """The session that a miss would run in."""

    @abstractmethod
    async def take_token(self) -> Token: ...

    def note_hit(self, key: Hashable, plan: Plan) -> None:  # noqa: B027 (most readers need not know)
        """Names a hit by its key in the store."""

    async def recheck(self, key: Hashable) -> bool:
        """Lets a reader check many of the store's keys, if it has this one. Gives whether it did."""
        return False

    async def session_of(self, link: Link, epoch: Epoch) -> Session:
        session: Session | None = link.sessions.get(self.database)
        if not session or session.epoch != epoch:
            session = await self.database.questions.session(link, epoch, with_token=self.is_exact)
            link.sessions[self.database] = session
        return session

    def allow_stale(self) -> float:
        return min(self._allow_stale, self.database.manifest.settings.max_staleness_ms / 1000)

    async def ask_once(self, key: Hashable, use: Use[T], since: float = -math.inf) -> T:
        """Concurrent reads share the answer."""
        key, ask = key if self.may_join else self, partial(self.borrow, use)
        return await self.database.flights.share(key, ask, since=since, shares_errors=self.shares_errors)

    async def relation(self, key: RelationKey, catalog: str | None, since: float = -math.inf) -> Relation | None:
        if (known := self.database.known_relation(key, catalog)) and known.read_at >= since:
            return known
        return await self.ask_once((key, catalog), partial(self.database.read_relation, key, catalog), since)

    async def epoch(self) -> Epoch:
        """The epoch to begin with. While the daemon is behind, an exact read learns so here, before any question."""
        database = self.database
        overdue = database.positions.overdue if self.is_exact else None
        max_age = min(MAX_WAIT_SECONDS, (self.arrived - overdue[0]) / 4) if overdue else _EPOCH_SECONDS
        position = await database.keys.current_position(database.manifest.settings, max_age)
        if position.epoch.marker != database.manifest.marker:
            database.doubt_manifest()
            await database.keys.current_position(database.manifest.settings, MAX_WAIT_SECONDS)
            raise Bypass(Route.NOT_FRESH)
        if overdue and position.applied.marker == overdue[1].marker and not position.applied.covers(overdue[1]):
            raise Bypass(Route.TOKEN)
        database.positions.overdue = None
        return position.epoch

    async def is_covered(self, sightings: Iterable[Sighting]) -> bool:
        """Whether these fresh keys are new enough. Call it only for what would hit, since a miss needs no token."""
        if self.is_exact and not self._token:
            self._token = await self.take_token()
        for seen in sightings:
            if not self._is_probed(seen.fresh):
                return False
            if not all(map(seen.reached.covers, filter(None, [self.given, self._token]))):
                return False
        self.database.positions.overdue = None
        return True

    async def may_store(self, fresh_keys: Iterable[FreshKey]) -> bool:
        """Until the daemon has seen this process's own DDL, a plan may not be true of a result."""
        if self.database.positions.is_barrier_due:
            await self.take_token()
        return all(map(self._is_probed, fresh_keys))

    def _is_probed(self, fresh: FreshKey) -> bool:
        barrier = self.database.positions.barrier
        if barrier and barrier.marker == fresh.epoch.marker and fresh.probed <= barrier.position:
            self.database.wants.probe(self.database.manifest.settings, barrier)
            return False
        return True

    async def wait(self, postgres_seconds: float) -> None:
        """Pauses before the keys are read again, or raises once Postgres would have been as quick."""
        now, positions = time.monotonic(), self.database.positions
        if not self._token:
            raise Bypass(Route.TOKEN)
        if not self._waits_since:
            # The keys may have been read before the token was taken.
            self._waits_since = now
            return
        waited = now - self._waits_since
        if positions.overdue or waited >= max(MIN_WAIT_SECONDS, min(postgres_seconds, MAX_WAIT_SECONDS)):
            # A caller's own token, which may be damaged, says nothing of the daemon.
            positions.overdue = positions.overdue or (None if self.given else (now, self._token))
            raise Bypass(Route.TOKEN)
        await self.database.redis.io.wait(max(0.0003, waited / 4))
