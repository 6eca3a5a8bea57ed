"""Reads rows and lookups from Redis, and believes them only as far as their fresh keys vouch."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from ._follower import Follower, ManifestCopy
from ._freshness import Token
from ._keys import Parts, bucket_tag, hint_key, short
from ._local import Proof
from ._manifest import TableEntry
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


class HitReader:
    """One read's view of Redis."""

    __slots__ = ("copy", "follower", "local", "token")

    def __init__(self, follower: Follower, copy: ManifestCopy, token: Token | None) -> None:
        self.follower, self.copy, self.token, self.local = follower, copy, token, copy.local

    def has_buckets(self, table_entry: TableEntry) -> Steps[bool | Route]:
        follower = self.follower
        if not follower.has_redis:
            return Route.UNMANAGED
        if follower.is_cluster is None:
            follower.is_cluster = yield Connect()
        return (
            Route.REDIS_DOWN
            if follower.is_cluster is None
            else follower.is_cluster or bool(table_entry.settings.sharded)
        )

    def mget(self, table_entries: Sequence[TableEntry], buckets: Mapping[str, list[str]]) -> Steps[list[Reply] | None]:
        """Reads each bucket's keys together with that bucket's fresh keys, all in one round trip."""
        commands: list[Command] = []
        for tag, keys in buckets.items():
            fresh_keys = [table_entry.fresh_key + tag for table_entry in table_entries]
            if self.local:
                commands += [("PTTL", key) for key in fresh_keys]
            commands.append(("MGET", *fresh_keys, *keys))
        sent = time.monotonic()
        answers = yield Read(commands)
        if answers is None:
            return None
        replies, answers = [], iter(answers)
        for tag in buckets:
            ttls = [next(answers) for _ in table_entries] if self.local else []
            values, refusal, proof = next(answers), None, []
            for position, table_entry in enumerate(table_entries):
                verdict = table_entry.expected.judge(values[position], self.token)
                if verdict.is_news:
                    self.follower.has_news = True
                if self.local:
                    self.local.see(table_entry.fresh_key + tag, verdict, sent, ttls[position])
                refusal = refusal or verdict.refusal
                proof.append((table_entry.fresh_key + tag, verdict.stamps))
            replies.append(Reply(refusal, tuple(proof), values[len(table_entries) :]))
        return replies

    def fetch(
        self, table_entry: TableEntry, keys: Sequence[str], *, guards: bool
    ) -> Steps[dict[str, tuple[Found, Proof]]]:
        """Reads untagged keys of one table. With `guards` they are rows, which can be known not to exist."""
        tagged = yield from self.has_buckets(table_entry)
        if isinstance(tagged, Route):
            return dict.fromkeys(keys, (tagged, ()))
        untagged: dict[str, list[str]] = {}
        for key in keys:
            untagged.setdefault(bucket_tag(key) if tagged else "", []).append(key)
        prefixes = ("", f"{table_entry.settings.prefix}:~guard:") if guards else ("",)
        buckets = {tag: [p + key + tag for p in prefixes for key in group] for tag, group in untagged.items()}
        replies = (yield from self.mget([table_entry], buckets)) if buckets else []
        if replies is None:
            return dict.fromkeys(keys, (Route.REDIS_DOWN, ()))
        found: dict[str, tuple[Found, Proof]] = {}
        for group, (refusal, proof, values) in zip(untagged.values(), replies, strict=True):
            for position, key in enumerate(group):
                is_absent = guards and values[len(group) + position] == b"-"
                found[key] = refusal or values[position] or (None if is_absent else Route.MISS), proof
        return found

    def _recall(self, table_entry: TableEntry, lookup: str | None, keys: Sequence[Parts]) -> dict[Parts, Found]:
        if not self.local:
            return {}
        recalled = {key: self.local.get((table_entry.name, lookup, key), self.token) for key in keys}
        return {key: kept.value for key, kept in recalled.items() if kept}

    def _keep(self, table_entry: TableEntry, lookup: str | None, key: Parts, row: Found, proof: Proof) -> None:
        if self.local and not isinstance(row, Route):
            self.local.keep((table_entry.name, lookup, key), row, len(row or b"") + sum(map(len, key)), proof)

    def rows(self, table_entry: TableEntry, keys: Sequence[Parts]) -> Steps[dict[Parts, Found]]:
        found = self._recall(table_entry, None, keys)
        asked = {table_entry.shape.pattern.key(key): key for key in keys if key not in found}
        if asked:
            for row_key, (row, proof) in (yield from self.fetch(table_entry, list(asked), guards=True)).items():
                found[asked[row_key]] = row
                self._keep(table_entry, None, asked[row_key], row, proof)
        return found

    def lookups(self, table_entry: TableEntry, lookup: str, keys: Sequence[Parts]) -> Steps[dict[Parts, Found]]:
        if lookup not in table_entry.options.lookups:
            return dict.fromkeys(keys, Route.UNMANAGED)
        found = self._recall(table_entry, lookup, keys)
        prefix = table_entry.settings.prefix
        asked = {
            hint_key(prefix, table_entry.name, table_entry.version, lookup, key): key
            for key in keys
            if key not in found
        }
        hints: dict[Parts, Hint] = {}
        for key, (stored, _) in (yield from self.fetch(table_entry, list(asked), guards=False)).items():
            hint = None if isinstance(stored, Route) else parse(_HINT, stored)
            found[asked[key]] = stored if isinstance(stored, Route) else Route.MISS
            if hint and hint.format == 2 and hint.columns:
                hints[asked[key]] = hint
        rows = yield from self.fetch(table_entry, [hint.row for hint in hints.values()], guards=False)
        for parts, hint in hints.items():
            row, proof = rows[hint.row]
            if isinstance(row, Route) or (row and hint.holds_for(row)):
                found[parts] = row
                self._keep(table_entry, lookup, parts, row, proof)
        return found
