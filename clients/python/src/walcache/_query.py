"""One read of a statement from start to end: its plan, then its entry, then Postgres."""

import time
from collections.abc import Awaitable, Callable, Sequence

from ._entry_read import EntryRead, Fill, Result
from ._io import T
from ._plans import KnownText, Plan, parse_plan, plan_key
from ._read import Read
from ._session import Session
from ._statement import Statement
from ._stats import Bypass, Route

REFUSAL_SECONDS = 5.0
PLAN_POLLS = 25
_PLANNED = (None, Route.NO_TABLE.value)


def _current_plan(known: KnownText, catalog: str | None) -> Plan | None:
    plan = known.plan
    is_due = plan and plan.refusal and time.monotonic() - known.plan_read_at > REFUSAL_SECONDS
    return plan if plan and plan.catalog == catalog and not is_due else None


class Query:
    def __init__(self, read: Read, subject: str) -> None:
        """`subject` names the read in the log until its text is known."""
        self._read, self._database, self._subject = read, read.database, subject
        self._known: KnownText | None = None
        self._is_admitted = False
        self.is_planned = False
        """Whether the daemon has found that the statement neither writes nor alters the session."""

    async def run(self, statement: Statement | Route, execute: Callable[[Fill | None], Awaitable[T]]) -> Result | T:
        """`execute` sends the statement to Postgres, and completes the fill if its result may be stored."""
        if isinstance(statement, Route):
            return await self.pass_by(statement, execute)
        for _ in range(2):
            catalog = self._database.keys.catalog
            try:
                known, session, plan = await self.prepare(statement)
                entry_read = EntryRead(self._read, known, session, plan, statement)
                result = await entry_read.run(execute)
            except Bypass as bypass:
                route = bypass.route
                # A new catalog epoch calls for the session and the plan to be read again.
                if route is not Route.NOT_FRESH or catalog == self._database.keys.catalog:
                    break
            else:
                self.count(entry_read.route, entry_read.seconds, entry_read.outdated_by)
                return result
        return await self.pass_by(route, execute)

    async def pass_by(self, route: Route, execute: Callable[[None], Awaitable[T]]) -> T:
        began, running = time.monotonic(), self._known.running_unplanned if self._known else set()
        if route is Route.NO_PLAN:
            running.add(self)
        try:
            result = await execute(None)
        finally:
            running.discard(self)
        self.count(route, time.monotonic() - began)
        return result

    def count(self, route: Route | None, seconds: float = 0, outdated_by: Sequence[str] = ()) -> None:
        """With no route it was a hit."""
        database, known, self._read.route = self._database, self._known, route
        if known:
            database.wants.count(database.manifest.settings, known, route, seconds, outdated_by)
        if not route:
            database.counters.hit()
            if known:
                known.backoff.hit()
            return
        database.redis.note_postgres(seconds)
        is_refused = known and known.plan and known.plan.refusal and Route(known.plan.refusal) is route
        detail = known.plan.detail if known and known.plan and is_refused else ", ".join(outdated_by)
        database.counters.record(route, self._subject, detail)

    async def prepare(self, statement: Statement) -> tuple[KnownText, Session, Plan]:
        """Raises `Bypass` unless the cache may answer this text in the caller's session."""
        read, database, text = self._read, self._database, statement.text
        self._subject, self._known, self.is_planned = text, None, False
        if database.is_manifest_due():
            await read.ask_once("manifest", database.read_manifest)
        if not database.manifest.salt:
            raise Bypass(Route.UNMANAGED)
        if guessed := database.plans.guess(text):
            self._admit(guessed, database.keys.catalog, statement)
        session = await read.session(await read.epoch())
        if session.refusal:
            raise Bypass(session.refusal)
        known = database.plans.find(text, session.schemas)
        plan = self._admit(known, session.epoch.catalog, statement)
        if not plan:
            await self._fetch_plan(known, session)
            plan = self._admit(known, session.epoch.catalog, statement)
        if not plan:
            raise Bypass(Route.NOT_FRESH)
        return known, session, plan

    def standing_refusal(self, text: str) -> Route | None:
        """For a statement that probably has this text. It is not taken for a planned read."""
        known = self._database.plans.guess(text)
        if not (known and (plan := _current_plan(known, self._database.keys.catalog)) and plan.refusal):
            return None
        self._subject, self._known = text, known
        return Route(plan.refusal)

    def refused_text(self) -> str | None:
        """After the read, its text if the daemon has refused that, and it is no planned read."""
        known = self._known
        return known.text if known and known.plan and known.plan.refusal not in _PLANNED else None

    def _admit(self, known: KnownText, catalog: str | None, statement: Statement) -> Plan | None:
        """Gives None if Redis must be asked for the plan."""
        self._known, self.is_planned = known, False
        if not (plan := _current_plan(known, catalog)):
            return None
        self.is_planned = plan.refusal in _PLANNED
        if plan.refusal:
            raise Bypass(Route(plan.refusal))
        if not self._is_admitted:
            if not known.backoff.admits(self._database.wants.recent.recurs(statement.quick_hash()), time.monotonic()):
                raise Bypass(Route.BACKED_OFF)
            self._is_admitted = True
        return plan

    async def _fetch_plan(self, known: KnownText, session: Session) -> None:
        database, manifest = self._database, self._database.manifest
        key = plan_key(manifest.settings.prefix, manifest.salt or "", known.text, known.schemas)

        async def fetch() -> bool:
            home = await database.keys.find_home(manifest.settings)
            ((_, (stored,)),), _ = await database.keys.read(manifest.settings, [], {home: [key + home]})
            if not (position := database.keys.position) or position.epoch.marker != session.epoch.marker:
                raise Bypass(Route.NOT_FRESH)
            if plan := parse_plan(stored, position.epoch.catalog):
                known.plan, known.plan_size = plan, len(stored or b"")
                known.plan_read_at, known.want_pause = time.monotonic(), 0.0
                database.plans.keep(known)
            return plan is not None

        async def poll() -> bool:
            for _ in range(PLAN_POLLS):
                await database.redis.io.wait(0.01)
                if await fetch():
                    return True
            known.want_pause = 2
            return False

        if not await database.flights.share(key, fetch):
            route = database.wants.plan(manifest.settings, known)
            # Without a plan no result can be shared. So a crowd waits once for it, while its first asks Postgres.
            waits = known.running_unplanned and known.want_pause < 2 and route is Route.NO_PLAN
            if not (waits and await database.flights.share((key, "poll"), poll)):
                raise Bypass(route)
