"""A table's reads from start to end: Redis, then Postgres for the rest, then a want."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from psycopg import errors

from . import _select
from ._errors import ConfigError, TableError
from ._follower import Follower, ManifestCopy
from ._freshness import Token
from ._hit import Found, HitReader
from ._keys import MAX_MEMBERS, ListSpec, Parts
from ._lists import ListMiss, list_hit
from ._manifest import FORMAT
from ._names import candidates
from ._relation import Relation
from ._spelling import spell_key
from ._stats import Route
from ._steps import Connection, Steps, borrow
from ._values import Row
from ._wants import want_list, want_rows

T = TypeVar("T")
BATCH = 1000
_OUTDATED = (TableError, errors.UndefinedColumn, errors.UndefinedTable, errors.UndefinedFunction)


class TableReader:
    def __init__(self, typed: str, token: Token | None) -> None:
        self._typed, self._candidates, self._token = typed, candidates(typed), token

    def recall(self, follower: Follower, lookup: str | None, key: object) -> Row | None:
        """The short way to a row that is kept in the process. None means only that the long way is needed."""
        copy = follower.copy
        if copy and copy.local and (relation := copy.relations.get(self._candidates)):
            kept = copy.local.get((relation.name, lookup, spell_key(key)), self._token)
            if kept and kept.value and not relation.refusal and (row := _decode(relation, kept.value)):
                follower.counters.hit()
                return row
        return None

    def rows(self, follower: Follower, lookup: str | None, keys: Iterable[object]) -> Steps[list[Row | None]]:
        if isinstance(keys, str | bytes):
            raise TypeError("the keys must be a list of keys, not one string")
        spelled = [spell_key(key) for key in keys]
        rows: list[Row | None] = []
        for start in range(0, len(spelled), BATCH):
            rows += yield from self._batch(follower, lookup, spelled[start : start + BATCH])
        return rows

    def _batch(self, follower: Follower, lookup: str | None, keys: list[Parts]) -> Steps[list[Row | None]]:
        copy, relation = yield from self._known(follower)
        table_entry = relation.table_entry
        rows: list[Row | None] = []
        missing = {}
        found = yield from _row_hits(HitReader(follower, copy, self._token), relation, lookup, keys)
        for position, key in enumerate(keys):
            cached = found[key]
            rows.append(_decode(relation, cached) if isinstance(cached, bytes) else None)
            if cached is not None and rows[-1] is None:
                missing[position] = key
                follower.counters.record(cached if isinstance(cached, Route) else Route.UNDECODABLE, relation.name)
        follower.counters.hit(len(keys) - len(missing))
        if not missing:
            return rows

        def select(relation: Relation, connection: Connection) -> Steps[list[Row | None]]:
            index = relation.index(lookup)
            if any(len(key) != len(index.terms) for key in keys):
                raise TableError(f"a key of {index.name} has {len(index.terms)} part(s): give several as a tuple")
            return _select.by_index(relation, index, list(missing.values()), connection)

        for position, row in zip(missing, (yield from self._ask_postgres(follower, select)), strict=True):
            rows[position] = row
            if lookup and row is None:
                # The daemon would store nothing for it.
                found.pop(keys[position], None)
        if table_entry:
            yield from want_rows(table_entry, lookup, found)
        return rows

    def members(self, follower: Follower, spec: ListSpec) -> Steps[list[Row]]:
        copy, relation = yield from self._known(follower)
        found: Sequence[bytes] | ListMiss = ListMiss(relation.refusal or Route.UNMANAGED)
        if relation.table_entry and not relation.refusal and _can_cache(relation, spec):
            found = yield from list_hit(HitReader(follower, copy, self._token), relation.table_entry, spec)
        if not isinstance(found, ListMiss):
            rows = [row for member in found if (row := _decode(relation, member)) is not None]
            if len(rows) == len(found):
                follower.counters.hit()
                return rows
            found = ListMiss(Route.UNDECODABLE)

        def select(relation: Relation, connection: Connection) -> Steps[list[Row]]:
            for column, _ in spec.order_by:
                relation.type_of(column)
            return _select.by_list(relation, spec, connection)

        rows = yield from self._ask_postgres(follower, select)
        if found.route is Route.MISS and spec.offset + len(rows) > MAX_MEMBERS:
            found = ListMiss(Route.TOO_LARGE)
        elif relation.table_entry and found.is_wanted:
            yield from want_list(relation.table_entry, spec)
        follower.counters.record(found.route, f"a list of {relation.name}")
        return rows

    def _known(self, follower: Follower) -> Steps[tuple[ManifestCopy, Relation]]:
        copy = follower.known()
        relation = copy and copy.relations.get(self._candidates)
        return (copy, relation) if copy and relation else (yield from self._current(follower))

    def _current(self, follower: Follower, *, force: bool = False) -> Steps[tuple[ManifestCopy, Relation]]:
        copy = yield from follower.current(force=force)
        if copy.manifest.format != FORMAT:
            raise ConfigError(f"the manifest has format {copy.manifest.format}: upgrade the walcache package")
        relation = copy.relations.get(self._candidates)
        if force or not relation or time.monotonic() - relation.read_at > copy.manifest.lifetime:
            relation = yield from copy.reread(self._candidates)
        if not relation:
            raise TableError(f"there is no table {self._typed!r}: outside the public schema, write schema.table")
        return copy, relation

    def _ask_postgres(self, follower: Follower, select: Callable[[Relation, Connection], Steps[T]]) -> Steps[T]:
        _, relation = yield from self._current(follower)
        try:
            return (yield from borrow(partial(select, relation)))
        except _OUTDATED:
            # A migration may have come since the catalog was read.
            _, relation = yield from self._current(follower, force=True)
        return (yield from borrow(partial(select, relation)))


def list_spec(
    where: Mapping[str, object] | None, order_by: Sequence[str] | str, limit: int | None, offset: int
) -> ListSpec:
    for name, number in ("limit", 0 if limit is None else limit), ("offset", offset):
        if type(number) is not int or number < 0:
            raise ValueError(f"{name} must be a whole number, and not negative")
    if any(isinstance(value, tuple) for value in (where or {}).values()):
        raise TypeError("a condition takes one value or None: use query() for anything else")
    spelled = {column: None if value is None else spell_key(value)[0] for column, value in (where or {}).items()}
    names = [order_by] if isinstance(order_by, str) else order_by
    return ListSpec(spelled, [(n[1:], "desc") if n.startswith("-") else (n, "asc") for n in names], limit, offset)


def _row_hits(
    hit_reader: HitReader, relation: Relation, lookup: str | None, keys: list[Parts]
) -> Steps[dict[Parts, Found]]:
    table_entry = relation.table_entry
    if table_entry and not relation.refusal:
        if lookup is None:
            if all(len(key) == len(table_entry.shape.primary_key) for key in keys):
                return (yield from hit_reader.rows(table_entry, keys))
        elif (index := relation.layout.lookup(lookup)) and all(
            len(key) == len(index.terms)
            and all(relation.is_unambiguous(term.type_oid, part) for term, part in zip(index.terms, key, strict=True))
            for key in keys
        ):
            return (yield from hit_reader.lookups(table_entry, lookup, keys))
    return dict.fromkeys(keys, relation.refusal or Route.UNMANAGED)


def _can_cache(relation: Relation, spec: ListSpec) -> bool:
    return all(column in relation.columns for column, _ in spec.order_by) and all(
        column in relation.columns and (text is None or relation.is_unambiguous(relation.type_of(column), text))
        for column, text in spec.where.items()
    )


def _decode(relation: Relation, row: bytes) -> Row | None:
    try:
        return relation.decode(row)
    except Exception:
        # Redis can hold anything and a loader can raise anything. If the error is real, Postgres's row repeats it.
        return None
