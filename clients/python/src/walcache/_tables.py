"""A table's reads from start to end: the cache, then Postgres for the rest, then a want."""

import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from functools import partial

from psycopg import errors

from ._engine import Engine
from ._errors import ConfigError, TableError
from ._freshness import Token
from ._io import T
from ._keys import Parts, key_parts
from ._manifest import FORMAT
from ._names import candidates
from ._pooled_read import PooledRead
from ._read import Read
from ._relation import Relation
from ._rows import Found, read_rows, recall
from ._select import ListSpec, by_index, list_sql
from ._stats import Bypass, Route
from ._values import Row

BATCH = 1000


class TableReader:
    def __init__(self, engine: Engine, typed: str, token: Token | None) -> None:
        self._engine, self._typed, self._names, self._token = engine, typed, candidates(typed), token

    def recall(self, lookup: str | None, key: object) -> Row | None:
        """The short way to a row in the process. None only calls for the long way."""
        engine, database = self._engine, self._engine.database
        is_plain = not (self._token or engine.exact or engine.has_hook)
        relation = is_plain and database.known_relation((self._names, ""), database.keys.catalog)
        kept = relation and not relation.refusal and recall(database, relation, lookup, key_parts(key), is_exact=False)
        if relation and kept and (row := relation.decode(kept[0].row)):
            database.counters.hit()
            return row
        return None

    async def rows(self, lookup: str | None, keys: Iterable[object]) -> list[Row | None]:
        if isinstance(keys, str | bytes):
            raise TypeError("the keys must be a list of keys, not one string")
        read, parts = PooledRead(self._engine, self._token), [key_parts(key) for key in keys]
        batches = [parts[start : start + BATCH] for start in range(0, len(parts), BATCH)]
        return [row for batch in batches for row in await self._batch(read, lookup, batch)]

    async def _batch(self, read: PooledRead, lookup: str | None, keys: list[Parts]) -> list[Row | None]:
        database, relation = read.database, await self._relation(read)
        found = await self._look(read, relation, lookup, keys)
        if Route.NOT_FRESH in found.values() and (newer := await self._relation(read)) is not relation:
            relation, found = newer, await self._look(read, newer, lookup, keys)
        rows = [relation.decode(found[key]) for key in keys]
        missing = {n: key for n, key in enumerate(keys) if rows[n] is None and found[key] is not None}
        database.counters.hit(len(keys) - len(missing))
        if not missing:
            return rows
        routes = [route if isinstance(route := found[key], Route) else Route.UNDECODABLE for key in missing.values()]
        for route in routes:
            database.counters.record(route, relation.name)

        async def select(relation: Relation) -> list[Row | None]:
            index, asked = relation.index(lookup), tuple(missing.values())
            if any(len(key) != len(index.terms) for key in asked):
                raise TableError(f"a key of {index.name} has {len(index.terms)} part(s): give several as a tuple")
            since = read.arrived - (0 if read.is_exact or read.given else relation.manifest.lifetime)
            work = partial(read.borrow, partial(by_index, relation, index, asked))
            key = read if self._engine.has_hook else (relation, lookup, asked)
            return await database.flights.share(key, work, since=since, copy=deepcopy)

        began, max_age = time.monotonic(), math.inf if set(routes) == {Route.COLD} else relation.manifest.lifetime
        for position, row in zip(missing, await self._ask_postgres(read, select, max_age), strict=True):
            rows[position] = row
        database.redis.note_postgres(time.monotonic() - began)
        # The daemon would store nothing for a lookup that finds no row.
        wanted = [key for n, key in missing.items() if found[key] is Route.COLD and (rows[n] or not lookup)]
        database.wants.rows(relation.table, lookup, wanted)
        return rows

    async def _look(self, read: Read, relation: Relation, lookup: str | None, keys: list[Parts]) -> dict[Parts, Found]:
        refusal = relation.refusal_of(lookup, keys) if self._engine.redis else Route.UNMANAGED
        return dict.fromkeys(keys, refusal) if refusal else await read_rows(read, relation, lookup, keys)

    async def members(self, spec: ListSpec) -> list[Row]:
        read = PooledRead(self._engine, self._token)

        async def select(relation: Relation) -> tuple[Relation, list[Row]]:
            return relation, await read.query(*list_sql(relation, spec))

        used, rows = await self._ask_postgres(read, select, math.inf)
        # The read may have shown that the columns have changed, or found no fresh key to confirm them.
        is_confirmed = read.route in (None, Route.COLD, Route.OUTDATED)
        relation = await self._relation(read, math.inf if is_confirmed else used.manifest.lifetime)
        return rows if relation.types == used.types else (await select(relation))[1]

    async def _ask_postgres(self, read: PooledRead, select: Callable[[Relation], Awaitable[T]], max_age: float) -> T:
        relation = await self._relation(read, max_age)
        # A migration may have come since the catalog was read.
        with suppress(TableError, errors.ProgrammingError):
            return await select(relation)
        return await select(await self._relation(read, 0))

    async def _relation(self, read: PooledRead, max_age: float = math.inf) -> Relation:
        """A read that no fresh key backs gives `max_age`, since only Postgres can tell it of a newly hidden column."""
        database, since = read.database, time.monotonic() - max_age
        if database.manifest_read_at < since or database.is_manifest_due():
            await read.ask_once("manifest", database.read_manifest, since)
        manifest = database.manifest
        if manifest.format != FORMAT:
            raise ConfigError(f"the manifest has format {manifest.format}: upgrade the walcache package")
        if database.keys.catalog is None and manifest.salt and self._engine.redis:
            with suppress(Bypass):
                await database.keys.current_position(manifest.settings, manifest.lifetime)
        relation = await read.relation((self._names, await read.role()), database.keys.catalog, since)
        if not relation:
            raise TableError(f"there is no table {self._typed!r}: outside the public schema, write schema.table")
        if self._engine.redis and not relation.knows_hidden_columns:
            raise TableError(
                f"no daemon named {database.schema!r} has set this database up, so the columns that {relation.name} "
                "hides are unknown: start one, or give no Redis URL to read every column from Postgres"
            )
        return relation
