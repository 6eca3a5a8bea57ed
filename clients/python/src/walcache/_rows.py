"""Reads rows and lookups from the process or from Redis, and believes them only as far as their fresh keys allow."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from ._database import Database
from ._fresh_keys import Sighting
from ._freshness import FreshKey
from ._keys import Parts, bucket_tag, hint_key, parse, short
from ._read import Read
from ._relation import Relation
from ._stats import Bypass, Route
from ._values import split_row, with_key

Found: TypeAlias = bytes | Route | None
"""A row, None if it is known not to exist, or why Postgres must be asked."""


class Hint(Struct):
    format: int
    row: str
    columns: list[str]
    digest: str

    def holds_for(self, row: bytes) -> bool:
        try:
            fields = split_row(row)
            return short([bytes(fields[column]).decode() for column in self.columns]) == self.digest
        except (ValueError, KeyError, RecursionError):
            return False


_HINT = msgspec.json.Decoder(Hint)


class StoredRow(NamedTuple):
    row: bytes | None
    tag: str
    fresh: FreshKey
    """From the row's own `MGET`."""
    size: int


_Hit: TypeAlias = tuple[StoredRow, Sighting]
_Result: TypeAlias = _Hit | Route


def recall(database: Database, relation: Relation, lookup: str | None, key: Parts, *, is_exact: bool) -> _Hit | None:
    """A row in the process, if a young fresh key shows that its table has not changed."""
    kept: StoredRow | None = database.store.get((relation.name, lookup, key))
    if kept and relation.table and (seen := database.keys.young(relation.table, kept.tag, is_exact=is_exact)):
        then, now = kept.fresh, seen.fresh
        is_unchanged = then.stamp == now.stamp and then.generation == now.generation
        if is_unchanged and then.epoch.catalog == now.epoch.catalog == relation.catalog:
            return kept, seen
    return None


async def read_rows(read: Read, relation: Relation, lookup: str | None, keys: Sequence[Parts]) -> dict[Parts, Found]:
    try:
        results = await _recall_keys(read, relation, lookup, keys)
        if not results and await read.recheck((relation.name, lookup, keys[0])):
            results = await _recall_keys(read, relation, lookup, keys)
        missing = [key for key in dict.fromkeys(keys) if key not in results]
        while missing:
            fetched = await _fetch_keys(read, relation, lookup, missing)
            if not (seen := _sightings(fetched)) or await read.is_covered(seen):
                results |= fetched
                break
            await read.wait(0)
    except Bypass as bypass:
        return dict.fromkeys(keys, bypass.route)
    return {key: result if isinstance(result, Route) else result[0].row for key, result in results.items()}


async def _recall_keys(
    read: Read, relation: Relation, lookup: str | None, keys: Sequence[Parts]
) -> dict[Parts, _Result]:
    kept = {key: hit for key in keys if (hit := recall(read.database, relation, lookup, key, is_exact=read.is_exact))}
    return dict(kept) if kept and await read.is_covered(_sightings(kept)) else {}


def _sightings(results: Mapping[Parts, _Result]) -> list[Sighting]:
    return list({result[0].tag: result[1] for result in results.values() if not isinstance(result, Route)}.values())


async def _fetch_keys(read: Read, relation: Relation, lookup: str | None, keys: list[Parts]) -> dict[Parts, _Result]:
    database, table = read.database, relation.table
    assert table
    if lookup:
        names = {key: hint_key(table.settings.prefix, table.name, table.version, lookup, key) for key in keys}
        results = await _follow_hints(read, relation, await _fetch(read, relation, names, guards=False))
    else:
        results = await _fetch(read, relation, {key: table.shape.pattern.key(key) for key in keys}, guards=True)
    for key, result in results.items():
        if not isinstance(result, Route):
            stored, seen = result
            if stored.row and table.has_keyless_rows:
                stored = stored._replace(row=with_key(stored.row, table.shape, key))
                results[key] = stored, seen
            database.store.put((table.name, lookup, key), stored)
            database.wants.row_hit(table, lookup, key)
    return results


async def _follow_hints(read: Read, relation: Relation, results: dict[Parts, _Result]) -> dict[Parts, _Result]:
    hints: dict[Parts, Hint] = {}
    for key, result in results.items():
        if not isinstance(result, Route):
            results[key] = Route.COLD
            if (hint := parse(_HINT, result[0].row)) and hint.format == 2 and hint.columns:
                hints[key] = hint
    rows = await _fetch(read, relation, {key: hint.row for key, hint in hints.items()}, guards=False)
    for key, result in rows.items():
        if isinstance(result, Route) or hints[key].holds_for(result[0].row or b""):
            results[key] = result
    return results


async def _fetch(read: Read, relation: Relation, names: dict[Parts, str], *, guards: bool) -> dict[Parts, _Result]:
    """Reads untagged keys of one table. With `guards` they are rows, which can be known not to exist."""
    database, table = read.database, relation.table
    if not (table and names):
        return {}
    is_tagged = await database.keys.find_home(table.settings)
    groups: dict[str, list[Parts]] = {}
    for key, name in names.items():
        groups.setdefault(is_tagged and bucket_tag(name), []).append(key)
    prefixes = ("", f"{table.settings.prefix}:~guard:") if guards else ("",)
    asked = {tag: [prefix + names[key] + tag for prefix in prefixes for key in group] for tag, group in groups.items()}
    buckets, _ = await database.keys.read(table.settings, [table], asked)
    results: dict[Parts, _Result] = {}
    for (tag, group), (sightings, values) in zip(groups.items(), buckets, strict=True):
        for number, key in enumerate(group):
            # The role's privileges were read under one catalog epoch.
            if not sightings or sightings[0].fresh.epoch.catalog != relation.catalog:
                results[key] = Route.NOT_FRESH
            elif (row := values[number] or None) or (guards and values[len(group) + number] == b"-"):
                size = 700 + len(row or b"") + 2 * sum(map(len, key))
                results[key] = StoredRow(row, tag, sightings[0].fresh, size), sightings[0]
            else:
                results[key] = Route.COLD
    return results
