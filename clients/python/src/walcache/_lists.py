"""Reads a list from Redis: its entry and stamps, and every member with its digest."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ._keys import MAX_MEMBERS, ListSpec, bucket_tag, member_digest
from ._local import Proof
from ._manifest import Listing
from ._peek import Peek, parse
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


def peek_list(peek: Peek, listing: Listing, spec: ListSpec) -> Steps[Sequence[bytes] | ListMiss]:
    if spec.offset > MAX_MEMBERS:
        return ListMiss(Route.TOO_LARGE)
    local_key = (listing.name, tuple(spec.where.items()), tuple(spec.order_by), spec.limit, spec.offset)
    if peek.local and (kept := peek.local.get(local_key, peek.token)):
        recalled: Sequence[bytes] = kept.value
        return recalled
    tagged = yield from peek.has_buckets(listing)
    if isinstance(tagged, Route):
        return ListMiss(tagged)
    entry_key = spec.entry_key(listing.settings.prefix, listing.name)
    group_key = spec.group_key(listing.settings.prefix, listing.name, listing.options.lists or ())
    tag = bucket_tag(group_key or entry_key) if tagged else ""
    own_keys = [entry_key + tag, group_key + tag] if group_key else [entry_key + tag]
    # The members are most likely those of last time. Asking for them now can save the second round trip.
    guessed: list[str] = peek.snapshot.last_members.get(entry_key) or []
    replies = yield from peek.mget([listing], {tag: own_keys + guessed})
    if replies is None:
        return ListMiss(Route.REDIS_DOWN)
    refusal, proof, values = replies[0]
    table_stamps = proof[0][1]
    if table_stamps is None:
        return ListMiss(refusal or Route.NOT_FRESH)
    stem = table_stamps.rpartition(b" ")[0] + b" "
    stamps = (values[1] and stem + values[1]) if group_key else table_stamps

    shape, entry = (listing.name, tuple(spec.where), tuple(spec.order_by)), parse(_ENTRY, values[0])
    if entry and entry.stamps.encode() == stamps and len(entry.members) <= MAX_MEMBERS:
        keys, found = [key for key, _ in entry.members], values[len(own_keys) :]
        if keys != guessed:
            fetched = yield from _fetch_members(peek, listing, keys, proof)
            if isinstance(fetched, Route):
                return ListMiss(fetched)
            found, proof = fetched
            if not tagged and len(keys) <= _MOST_GUESSED:
                peek.snapshot.last_members.put(entry_key, keys)
        rows = [row for row in found if row]
        if list(map(member_digest, rows)) == [digest for _, digest in entry.members]:
            peek.snapshot.churn.hit(shape)
            rows = rows[spec.offset :]
            if peek.local:
                size = sum(len(row) + 50 for row in rows) + sum(len(text or "") for text in spec.where.values())
                peek.local.keep(local_key, rows, size, proof)
            return rows
    # A new version or epoch outdates every group at once, which says nothing of how busy one is.
    is_churn = entry and (not group_key or entry.stamps.encode().startswith(stem))
    return ListMiss(Route.MISS, peek.snapshot.churn.miss(shape, is_churn and table_stamps, time.monotonic()))


def _fetch_members(
    peek: Peek, listing: Listing, keys: list[str], proof: Proof
) -> Steps[tuple[list[bytes | None], Proof] | Route]:
    """Gives the rows, and `proof` with their own fresh keys added."""
    fetched = yield from peek.fetch(listing, keys, guards=False)
    for row, _ in fetched.values():
        if isinstance(row, Route) and row is not Route.MISS:
            return row
    rows = [row if isinstance(row := fetched[key][0], bytes) else None for key in keys]
    return rows, tuple({*proof, *(pair for _, vouched in fetched.values() for pair in vouched)})
