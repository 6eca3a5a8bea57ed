"""A query's entry: its result as Postgres's own text, with the stamps that its tables had beforehand."""

import time
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq.abc import PGresult

from ._hit import HitReader, parse
from ._keys import bucket_tag, short
from ._manifest import TableEntry
from ._session import Session
from ._statement import RELATIVE_TIME
from ._stats import Route
from ._steps import Connection, Params, Steps, Write, borrow


class _Entry(Struct, array_like=True):
    key: str
    stamps: list[bytes]
    names: list[str]
    types: list[int]
    rows: list[list[bytes | None]]


_ENTRY = msgspec.msgpack.Decoder(_Entry)


class Result(NamedTuple):
    names: list[str]
    rows: list[tuple[Any, ...]]


class Vacancy(NamedTuple):
    """A miss. What Postgres answers from now on may be stored under these stamps."""

    key: str
    stamps: list[bytes]
    table_entries: Sequence[TableEntry]

    def fill(self, result: PGresult, names: list[str]) -> Steps[Route]:
        room = self.table_entries[0].settings.max_row_size
        rows, columns = [], range(result.nfields)
        for number in range(result.ntuples):
            row = [result.get_value(number, column) for column in columns]
            room -= 1 + sum(len(value or b"") + 1 for value in row)
            if room < 0:
                return Route.TOO_LARGE
            rows.append(row)
        body = msgspec.msgpack.encode(_Entry(self.key, self.stamps, names, list(map(result.ftype, columns)), rows))
        ttl_ms = min(table_entry.options.ttl_ms for table_entry in self.table_entries)
        yield Write(("SET", self.key, _checksum(body) + body, "PX", ttl_ms))
        return Route.MISS


def identify(kind: str, session: Session, sql: str, params: Params) -> str | Route:
    """A digest of all that shapes the result, other than the tables."""
    texts: list[str | None] = [kind, session.settings, sql, None if params is None else ""]
    transformer = Transformer(session.adapters)
    try:
        for name, value in sorted(params.items()) if isinstance(params, Mapping) else enumerate(params or ()):
            texts.append(str(name))
            if value is None:
                texts += None, None
                continue
            dumper = transformer.get_dumper(value, PyFormat.TEXT)
            dumped = dumper.dump(value)
            text = None if dumped is None else bytes(dumped).decode("latin-1")
            if text and RELATIVE_TIME.search(text):
                return Route.VOLATILE
            texts += f"{dumper.oid} {type(value).__name__}", text
        return short(texts)
    except Exception:
        # If the parameter is at fault, the driver will say so.
        return Route.UNDECODABLE


def entry_hit(
    hit_reader: HitReader, table_entries: Sequence[TableEntry], sql: str, identity: str
) -> Steps[Result | Vacancy | Route]:
    local, backoff = hit_reader.local, hit_reader.copy.backoff
    if local and (kept := local.get(identity, hit_reader.token)):
        return (yield from _load(hit_reader.copy.session, kept.value))
    tagged = yield from hit_reader.has_buckets(table_entries[0])
    if isinstance(tagged, Route):
        return tagged
    key = f"{table_entries[0].settings.prefix}:~query:{identity}"
    tag = bucket_tag(key) if tagged else ""
    replies = yield from hit_reader.mget(table_entries, {tag: [key + tag]})
    if replies is None:
        return Route.REDIS_DOWN
    reply = replies[0]
    stamps, stored = reply.stamps(), reply.values[0] or b""
    if stamps is None:
        return reply.refusal or Route.NOT_FRESH
    entry = parse(_ENTRY, stored[4:]) if stored[:4] == _checksum(stored[4:]) else None
    if entry and entry.key == key + tag and entry.stamps == stamps:
        backoff.hit(hash(sql))
        if local:
            local.keep(identity, entry, len(stored) + len(entry.rows) * (64 + 42 * len(entry.types)), reply.proof)
        return (yield from _load(hit_reader.copy.session, entry))
    stores = backoff.miss(hash(sql), entry and stamps, time.monotonic())
    return Vacancy(key + tag, stamps, table_entries) if stores else Route.MISS


def _load(session: Session, entry: _Entry) -> Steps[Result | Route]:
    def prepare(connection: Connection) -> Steps[None]:
        session.prepare(connection, entry.types)
        yield from ()

    if not all(oid in session.loaders for oid in entry.types):
        yield from borrow(prepare)
    loaders = [session.loaders[oid] for oid in entry.types]
    try:
        rows = [
            tuple([None if text is None else load(text) for load, text in zip(loaders, row, strict=True)])
            for row in entry.rows
        ]
    except Exception:
        return Route.UNDECODABLE
    return Result(entry.names, rows)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4, "big")
