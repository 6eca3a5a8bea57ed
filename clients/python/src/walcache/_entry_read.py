"""Finds a planned statement's entry, or else has Postgres's answer stored, once for all who miss together."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.json import encode
from psycopg.pq.abc import PGresult

from ._entries import KIND, MARKS, MAX_SCORE, Dependency, Entry, parse_entry, text_rows
from ._flights import WAIT_SECONDS
from ._fresh_keys import Sighting
from ._freshness import FreshKey
from ._io import T
from ._key_marks import key_marks
from ._keys import bucket_tag, parse, short
from ._names import quote
from ._plans import KnownText, Plan, value_of
from ._postgres import Link
from ._read import Read
from ._redis_url import Command
from ._session import Session
from ._statement import Statement
from ._stats import Bypass, Route

_NO_ZMSCORE_SECONDS = 60


class Result(NamedTuple):
    names: list[str]
    rows: list[tuple[Any, ...]]


@dataclass(slots=True)
class Fill:
    """What Postgres answers on a miss. Whoever sends the statement calls `begin` before, and if allowed `complete`."""

    session: Session
    read_set: tuple[str, list[str]] | None
    marks: str = "{}"
    result: PGresult | None = None

    async def begin(self, read: Read, link: Link) -> bool:
        """Gives whether this connection has the session that the entry's key names."""
        with suppress(Bypass):
            session = await read.session_of(link, self.session.epoch)
            if session.digest == self.session.digest and not session.refusal:
                if self.read_set:
                    with read.database.questions.guarded(Route.SESSION, link):
                        (self.marks,) = await link.values(*self.read_set)
                return True
        return False

    def complete(self, result: PGresult, link: Link) -> None:
        self.result = result
        self.session.loaders.prepare(link.connection, map(result.ftype, range(result.nfields)))


@dataclass(slots=True)
class _Kept:
    entry: Entry
    size: int
    is_new: bool
    """It was stored on a cold miss, and nobody has asked for it since."""


class EntryRead:
    def __init__(self, read: Read, known: KnownText, session: Session, plan: Plan, statement: Statement) -> None:
        self._read, self._database, self._known, self._session, self._plan = read, read.database, known, session, plan
        manifest = read.database.manifest
        self._settings, self._tables = manifest.settings, list(filter(None, map(manifest.tables.get, plan.tables)))
        if len(self._tables) < len(plan.tables):
            read.database.doubt_manifest()
            raise Bypass(Route.NOT_FRESH)
        if not all(table.is_understood for table in self._tables):
            raise Bypass(Route.UNMANAGED)
        try:
            self._values = params, constants = statement.dump_params(session.loaders.adapters), statement.constants
        except Exception:
            # If the parameter is at fault, the driver will say so.
            raise Bypass(Route.UNDECODABLE) from None
        if plan.names_the_clock(params, constants):
            raise Bypass(Route.VOLATILE)
        texts = [text for _, text in constants] + [part for oid, text in params for part in (str(oid), text)]
        digest = short([manifest.salt, KIND, session.digest, statement.text, *texts])
        self._key = f"{manifest.settings.prefix}:~query:{digest}"
        self._salt = manifest.salt or ""
        self._fresh_keys: list[FreshKey] = []
        self.route: Route | None = None
        """Why it was no hit."""
        self.seconds = 0.0
        self.outdated_by: list[str] = []

    async def run(self, execute: Callable[[Fill], Awaitable[T]]) -> Result | T:
        """Raises `Bypass` only before `execute` has run."""
        store, shared = self._database.store, None
        while True:
            kept: _Kept | None = store.get(self._key)
            if kept and kept.is_new:
                kept.is_new = False
                self._known.reuse.note_second_read()
            entry, shared = shared or (kept.entry if kept else None), None
            if entry := await self._find(entry):
                self.route, self.outdated_by = None, []
                self._read.note_hit(self._key, self._plan)
                return await self._load(entry)
            if not await self._read.may_store(self._fresh_keys):
                raise Bypass(Route.TOKEN)
            with self._database.flights.enter(self._key) as (flight, is_leader):
                if is_leader and not self._has_changed(kept):
                    result, flight.result = await self._fill(execute)
                    return result
            if is_leader:
                continue
            if self._read.may_join:
                await self._database.redis.io.wait(WAIT_SECONDS, flight.ended)
            if not (shared := flight.result):
                return (await self._fill(execute))[0]
            if flight.began >= self._read.arrived:
                return await self._load(shared)

    def _has_changed(self, kept: _Kept | None) -> bool:
        """Whether another's miss has ended since this read looked."""
        now: _Kept | None = self._database.store.get(self._key)
        if now is None or now is kept:
            return False
        return self._is_of_epoch(now.entry) and now.entry.is_current(self._fresh_keys)

    async def _find(self, entry: Entry | None) -> Entry | None:
        """Begins with an entry that the process has, if any."""
        read, keys, is_shared = self._read, self._database.keys, self._plan.shared
        if entry and (await self._holds(entry) or (await read.recheck(self._key) and await self._holds(entry))):
            return entry
        home = await keys.find_home(self._settings)
        self.route, looks_in_redis = Route.COLD, is_shared and not entry
        while True:
            first: list[Command] = [("MGET", self._tagged_key())] if looks_in_redis else []
            ((sightings, _),), replies = await keys.read(self._settings, self._tables, {home: []}, *first)
            if not (sightings and self._accept(sightings)):
                raise Bypass(Route.NOT_FRESH)
            if looks_in_redis:
                was_kept = entry is not None
                if entry := parse_entry(replies[0][0], self._key, len(self._tables)):
                    # Among many processes, it is mostly another that reads an entry again.
                    if not was_kept:
                        self._known.reuse.note_second_read()
                    self._keep(entry, replies[0][0])
                looks_in_redis = is_shared = False
            if entry and await self._survives(entry):
                if await read.is_covered(sightings):
                    return entry
                await read.wait(entry.seconds)
            elif not (looks_in_redis := is_shared):
                return None

    async def _holds(self, entry: Entry) -> bool:
        """Whether young fresh keys show that it is a hit."""
        read, keys = self._read, self._database.keys
        young = [seen for t in self._tables if (seen := keys.young(t, keys.home, is_exact=read.is_exact))]
        is_current = self._accept(young) and self._is_of_epoch(entry) and entry.is_current(self._fresh_keys)
        return is_current and await read.is_covered(young)

    def _accept(self, sightings: list[Sighting]) -> bool:
        self._fresh_keys = [seen.fresh for seen in sightings if seen.fresh.epoch == self._session.epoch]
        return len(self._fresh_keys) == len(self._tables)

    def _is_of_epoch(self, entry: Entry) -> bool:
        return entry.catalog == self._plan.catalog and len(entry.tables) == len(self._tables)

    async def _survives(self, entry: Entry) -> bool:
        self.route = Route.OUTDATED
        if not self._is_of_epoch(entry):
            return False
        tables, prefix, home = entry.tables, self._settings.prefix, self._database.keys.home
        triples = zip(self._plan.tables, tables, self._fresh_keys, strict=True)
        changed = [(name, table, fresh) for name, table, fresh in triples if not table.is_current(fresh)]
        outdated_by = [name for name, table, fresh in changed if not table.may_survive(fresh)]
        if changed and not outdated_by:
            replies = await self._database.redis.read([table.check(prefix, name, home) for name, table, _ in changed])
            for (name, table, fresh), reply in zip(changed, replies, strict=True):
                if not table.survives(fresh, reply):
                    outdated_by.append(name)
                if isinstance(reply, Exception) and "permission" in str(reply).lower():
                    self._database.read_sets_resume_at = time.monotonic() + _NO_ZMSCORE_SECONDS
        if outdated_by:
            self.outdated_by, self._known.was_outdated = outdated_by, True
            self._database.keys.written.update(outdated_by)
        elif changed:
            # The next hit then needs no ZMSCORE, and a popular entry stays inside the change set's span.
            entry.tables = [t._replace(stamp=fresh.stamp) for t, fresh in zip(tables, self._fresh_keys, strict=True)]
        return not outdated_by

    async def _fill(self, execute: Callable[[Fill], Awaitable[T]]) -> tuple[T, Entry | None]:
        plan, began, known = self._plan, time.monotonic(), self._key_marks()
        fill = Fill(self._session, self._read_set(known))
        if self.outdated_by:
            self._known.backoff.outdated([fresh.stamp for fresh in self._fresh_keys], began)
        result = await execute(fill)
        self.seconds = time.monotonic() - began
        self._known.backoff.stored()
        raw = fill.result
        if not raw or (rows := text_rows(raw, plan.max_size)) is None:
            self.route = Route.TOO_LARGE if raw else Route.SESSION
            return result, None
        marks = (parse(MARKS, fill.marks.encode()) or {}) | known
        pairs = zip(plan.tables, self._fresh_keys, strict=True)
        tables = [Dependency(fresh.generation, fresh.stamp, marks.get(name)) for name, fresh in pairs]
        columns = range(raw.nfields)
        names, types = [(raw.fname(n) or b"").decode() for n in columns], list(map(raw.ftype, columns))
        entry = Entry(self._key, plan.catalog, self.seconds, tables, names, types, rows)
        if is_new := self.route is Route.COLD:
            self._known.reuse.note_new_entry()
        self._keep(entry, encoded := entry.encode(), is_new=is_new)
        if plan.shared:
            self._database.redis.write(("SET", self._tagged_key(), encoded, "PX", plan.ttl_ms), len(encoded))
        return result, entry

    def _key_marks(self) -> dict[str, list[str]]:
        pairs = self._plan.keys.items() if self._may_use_marks() else ()
        return {name: marks for name, keys in pairs if (marks := key_marks(keys, *self._values, self._salt))}

    def _may_use_marks(self) -> bool:
        is_allowed = time.monotonic() > self._database.read_sets_resume_at
        return is_allowed and all(fresh.stamp < MAX_SCORE for fresh in self._fresh_keys)

    def _read_set(self, known: dict[str, list[str]]) -> tuple[str, list[str]] | None:
        read_set = self._plan.read_set
        if not (read_set and (read_set.eager or self._known.was_outdated) and self._may_use_marks()):
            return None
        # An explicit list outlives other rows from its first read. A whole application's reads would pay too much.
        needs_all = read_set.eager and not self._read.is_exact
        if not (needs_all or self.route is Route.OUTDATED or self._known.reuse.is_likely()):
            return None
        written = self._database.keys.written
        if not (tables := [name for name in read_set.tables if name not in known and (needs_all or name in written)]):
            return None
        inputs = encode([value_of(number, *self._values) for number in read_set.inputs]).decode()
        schema = quote(self._database.schema).replace("%", "%%")
        arguments = [bytes(read_set.scans).decode(), inputs, encode(tables).decode()]
        return f"SELECT {schema}.read_set(%s::text, %s::text, %s::text)", arguments

    def _keep(self, entry: Entry, encoded: bytes, *, is_new: bool = False) -> None:
        self._database.store.put(self._key, _Kept(entry, entry.memory(encoded), is_new))

    def _tagged_key(self) -> str:
        return self._key + (self._database.keys.home and bucket_tag(self._key))

    async def _load(self, entry: Entry) -> Result:
        session = self._session

        async def prepare(link: Link) -> None:
            if (await self._read.session_of(link, session.epoch)).digest == session.digest:
                session.loaders.prepare(link.connection, entry.types)

        if not session.loaders.by_type.keys() >= set(entry.types):
            await self._read.borrow(prepare)
        try:
            return Result(entry.names, session.loaders.load_rows(entry.types, entry.rows))
        except Exception:
            # A loader can raise anything. If the error is real, Postgres's result repeats it.
            raise Bypass(Route.UNDECODABLE) from None
