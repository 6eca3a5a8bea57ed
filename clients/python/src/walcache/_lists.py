"""Reads a list from Redis: its entry and stamps, and every member with its digest."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ._hit import HitReader, parse
from ._keys import MAX_MEMBERS, ListSpec, bucket_tag, member_digest
from ._local import Proof
from ._manifest import TableEntry
from ._stats import Route
from ._steps import Steps

_MOST_GUESSED = 100


class _Entry(Struct):
    stamps: str
    members: list[tuple[str, str]]


_ENTRY = msgspec.json.Decoder(_Entry)


class ListMiss(NamedTuple):
    route: Route
    is_wanted: bool = False


def list_hit(hit_reader: HitReader, table_entry: TableEntry, spec: ListSpec) -> Steps[Sequence[bytes] | ListMiss]:
    if spec.offset > MAX_MEMBERS:
        return ListMiss(Route.TOO_LARGE)
    local_key = (table_entry.name, tuple(spec.where.items()), tuple(spec.order_by), spec.limit, spec.offset)
    if hit_reader.local and (kept := hit_reader.local.get(local_key, hit_reader.token)):
        recalled: Sequence[bytes] = kept.value
        return recalled
    tagged = yield from hit_reader.has_buckets(table_entry)
    if isinstance(tagged, Route):
        return ListMiss(tagged)
    entry_key = spec.entry_key(table_entry.settings.prefix, table_entry.name)
    group_key = spec.group_key(table_entry.settings.prefix, table_entry.name, table_entry.options.lists or ())
    tag = bucket_tag(group_key or entry_key) if tagged else ""
    own_keys = [entry_key + tag, group_key + tag] if group_key else [entry_key + tag]
    # The members are most likely those of last time. Asking for them now can save the second round trip.
    guessed: list[str] = hit_reader.copy.last_members.get(entry_key) or []
    replies = yield from hit_reader.mget([table_entry], {tag: own_keys + guessed})
    if replies is None:
        return ListMiss(Route.REDIS_DOWN)
    refusal, proof, values = replies[0]
    table_stamps = proof[0][1]
    if table_stamps is None:
        return ListMiss(refusal or Route.NOT_FRESH)
    stem = table_stamps.rpartition(b" ")[0] + b" "
    stamps = (values[1] and stem + values[1]) if group_key else table_stamps

    shape, entry = (table_entry.name, tuple(spec.where), tuple(spec.order_by)), parse(_ENTRY, values[0])
    if entry and entry.stamps.encode() == stamps and len(entry.members) <= MAX_MEMBERS:
        keys, found = [key for key, _ in entry.members], values[len(own_keys) :]
        if keys != guessed:
            fetched = yield from _fetch_members(hit_reader, table_entry, keys, proof)
            if isinstance(fetched, Route):
                return ListMiss(fetched)
            found, proof = fetched
            if not tagged and len(keys) <= _MOST_GUESSED:
                hit_reader.copy.last_members.put(entry_key, keys)
        rows = [row for row in found if row]
        if list(map(member_digest, rows)) == [digest for _, digest in entry.members]:
            hit_reader.copy.backoff.hit(shape)
            rows = rows[spec.offset :]
            if hit_reader.local:
                size = sum(len(row) + 50 for row in rows) + sum(len(text or "") for text in spec.where.values())
                hit_reader.local.keep(local_key, rows, size, proof)
            return rows
    # A new version or epoch outdates every group at once, which says nothing of how busy one is.
    is_outdated = entry and (not group_key or entry.stamps.encode().startswith(stem))
    return ListMiss(Route.MISS, hit_reader.copy.backoff.miss(shape, is_outdated and table_stamps, time.monotonic()))


def _fetch_members(
    hit_reader: HitReader, table_entry: TableEntry, keys: list[str], proof: Proof
) -> Steps[tuple[list[bytes | None], Proof] | Route]:
    """Gives the rows, and `proof` with their own fresh keys added."""
    fetched = yield from hit_reader.fetch(table_entry, keys, guards=False)
    for row, _ in fetched.values():
        if isinstance(row, Route) and row is not Route.MISS:
            return row
    rows = [row if isinstance(row := fetched[key][0], bytes) else None for key in keys]
    return rows, tuple({*proof, *(pair for _, vouched in fetched.values() for pair in vouched)})
