"""Reads rows and lookups from Redis, and believes them only as far as their fresh keys vouch."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from ._freshness import Token
from ._keys import Parts, bucket_tag, hint_key, short
from ._local import Proof
from ._manifest import Listing
from ._reader import Reader, Snapshot
from ._stats import Route
from ._steps import Command, Connect, Read, Steps
from ._values import split_row

T = TypeVar("T")
Found: TypeAlias = bytes | Route | None
"""A row, None if it is known not to exist, or why Postgres must be asked."""


class Reply(NamedTuple):
    refusal: Route | None
    proof: Proof
    values: list[bytes | None]

    def stamps(self) -> list[bytes] | None:
        """Those of each table, if all vouch for entries."""
        stamps = [stamps for _, stamps in self.proof if stamps]
        return stamps if len(stamps) == len(self.proof) else None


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


def parse(decoder: "msgspec.json.Decoder[T] | msgspec.msgpack.Decoder[T]", stored: bytes | None) -> T | None:
    try:
        return decoder.decode(stored) if stored else None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


_HINT = msgspec.json.Decoder(Hint)


class Peek:
    """One read's view of Redis."""

    __slots__ = ("local", "reader", "snapshot", "token")

    def __init__(self, reader: Reader, snapshot: Snapshot, token: Token | None) -> None:
        self.reader, self.snapshot, self.token, self.local = reader, snapshot, token, snapshot.local

    def has_buckets(self, listing: Listing) -> Steps[bool | Route]:
        reader = self.reader
        if not reader.has_redis:
            return Route.UNMANAGED
        if reader.is_cluster is None:
            reader.is_cluster = yield Connect()
        return Route.REDIS_DOWN if reader.is_cluster is None else reader.is_cluster or bool(listing.settings.sharded)

    def mget(self, listings: Sequence[Listing], buckets: Mapping[str, list[str]]) -> Steps[list[Reply] | None]:
        """Reads each bucket's keys together with that bucket's fresh keys, all in one round trip."""
        commands: list[Command] = []
        for tag, keys in buckets.items():
            fresh_keys = [listing.fresh_key + tag for listing in listings]
            if self.local:
                commands += [("PTTL", key) for key in fresh_keys]
            commands.append(("MGET", *fresh_keys, *keys))
        sent = time.monotonic()
        answers = yield Read(commands)
        if answers is None:
            return None
        replies, answers = [], iter(answers)
        for tag in buckets:
            ttls = [next(answers) for _ in listings] if self.local else []
            values, refusal, proof = next(answers), None, []
            for position, listing in enumerate(listings):
                verdict = listing.expected.judge(values[position], self.token)
                if verdict.is_news:
                    self.reader.has_news = True
                if self.local:
                    self.local.see(listing.fresh_key + tag, verdict, sent, ttls[position])
                refusal = refusal or verdict.refusal
                proof.append((listing.fresh_key + tag, verdict.stamps))
            replies.append(Reply(refusal, tuple(proof), values[len(listings) :]))
        return replies

    def fetch(self, listing: Listing, keys: Sequence[str], *, guards: bool) -> Steps[dict[str, tuple[Found, Proof]]]:
        """Reads untagged keys of one table. With `guards` they are rows, which can be known not to exist."""
        tagged = yield from self.has_buckets(listing)
        if isinstance(tagged, Route):
            return dict.fromkeys(keys, (tagged, ()))
        untagged: dict[str, list[str]] = {}
        for key in keys:
            untagged.setdefault(bucket_tag(key) if tagged else "", []).append(key)
        prefixes = ("", f"{listing.settings.prefix}:~guard:") if guards else ("",)
        buckets = {tag: [p + key + tag for p in prefixes for key in group] for tag, group in untagged.items()}
        replies = (yield from self.mget([listing], buckets)) if buckets else []
        if replies is None:
            return dict.fromkeys(keys, (Route.REDIS_DOWN, ()))
        found: dict[str, tuple[Found, Proof]] = {}
        for group, (refusal, proof, values) in zip(untagged.values(), replies, strict=True):
            for position, key in enumerate(group):
                is_absent = guards and values[len(group) + position] == b"-"
                found[key] = refusal or values[position] or (None if is_absent else Route.MISS), proof
        return found

    def _recall(self, listing: Listing, lookup: str | None, keys: Sequence[Parts]) -> dict[Parts, Found]:
        if not self.local:
            return {}
        recalled = {key: self.local.get((listing.name, lookup, key), self.token) for key in keys}
        return {key: kept.value for key, kept in recalled.items() if kept}

    def _keep(self, listing: Listing, lookup: str | None, key: Parts, row: Found, proof: Proof) -> None:
        if self.local and not isinstance(row, Route):
            self.local.keep((listing.name, lookup, key), row, len(row or b"") + sum(map(len, key)), proof)

    def rows(self, listing: Listing, keys: Sequence[Parts]) -> Steps[dict[Parts, Found]]:
        found = self._recall(listing, None, keys)
        asked = {listing.shape.pattern.key(key): key for key in keys if key not in found}
        if asked:
            for row_key, (row, proof) in (yield from self.fetch(listing, list(asked), guards=True)).items():
                found[asked[row_key]] = row
                self._keep(listing, None, asked[row_key], row, proof)
        return found

    def lookups(self, listing: Listing, lookup: str, keys: Sequence[Parts]) -> Steps[dict[Parts, Found]]:
        if lookup not in listing.options.lookups:
            return dict.fromkeys(keys, Route.UNMANAGED)
        found = self._recall(listing, lookup, keys)
        prefix = listing.settings.prefix
        asked = {hint_key(prefix, listing.name, listing.version, lookup, key): key for key in keys if key not in found}
        hints: dict[Parts, Hint] = {}
        for key, (stored, _) in (yield from self.fetch(listing, list(asked), guards=False)).items():
            hint = None if isinstance(stored, Route) else parse(_HINT, stored)
            found[asked[key]] = stored if isinstance(stored, Route) else Route.MISS
            if hint and hint.format == 2 and hint.columns:
                hints[asked[key]] = hint
        rows = yield from self.fetch(listing, [hint.row for hint in hints.values()], guards=False)
        for parts, hint in hints.items():
            row, proof = rows[hint.row]
            if isinstance(row, Route) or (row and hint.holds_for(row)):
                found[parts] = row
                self._keep(listing, lookup, parts, row, proof)
        return found
