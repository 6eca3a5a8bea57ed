"""Any `SELECT` from start to end. Its tables are found from the locks that it takes."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
import psycopg
from psycopg.pq.abc import PGresult

from ._follower import Follower, ManifestCopy
from ._freshness import Token
from ._hit import HitReader
from ._keys import short
from ._manifest import Manifest, TableEntry
from ._query_entry import Result, Vacancy, entry_hit, identify
from ._select import load_rows
from ._session import SHARED_SETTINGS
from ._statement import Statement, examine
from ._stats import Route
from ._steps import Connection, Params, Sql, Steps, borrow, scalar
from ._values import Row

# The view pg_locks would add a lock of its own, which could not be told from the statement's.
_LOCKED = "SELECT array_agg(relation) FROM pg_lock_status() WHERE pid = pg_backend_pid() AND locktype = 'relation'"
_KINDS = """
SELECT coalesce(json_object_agg(oid, CASE WHEN relrowsecurity THEN 'secured' ELSE relkind::text END), '{}')
FROM pg_class WHERE oid = ANY (%s::oid[]) AND relkind NOT IN ('i', 'I', 't')
"""


class Tables(NamedTuple):
    table_entries: tuple[TableEntry, ...] = ()
    refusal: Route | None = None
    is_partitioned: bool = False


def tables_of(kinds: Mapping[int, str], manifest: Manifest) -> Tables:
    """Judges a statement by the relations that it locked, each with its kind."""
    table_entries = [
        table_entry for _, table_entry in sorted(manifest.tables.items()) if table_entry.shape.oid in kinds
    ]
    covered = {oid for table_entry in table_entries for oid in (table_entry.shape.oid, *table_entry.shape.members)}
    is_partitioned = "p" in kinds.values()
    if not kinds:
        return Tables(refusal=Route.NO_TABLE)
    if not covered.issuperset(kinds) or not all(table_entry.is_understood for table_entry in table_entries):
        return Tables(refusal=Route.UNMANAGED)
    if "secured" in kinds.values() or any(table_entry.is_restricted for table_entry in table_entries):
        return Tables(refusal=Route.RESTRICTED)
    return Tables(tuple(table_entries), None, is_partitioned)


def query(follower: Follower, token: Token | None, sql: str, params: Params) -> Steps[list[Row]]:
    if not isinstance(sql, str):
        raise TypeError("the statement must be a string: call as_string() on a composed one")
    statement = examine(sql)
    copy = follower.known() or (yield from follower.current())
    plan_key = short([sql])
    tables: Tables | None = copy.plans.get(plan_key)
    outcome: Result | Vacancy | Route
    if statement.locks or statement.is_volatile:
        outcome = Route.LOCKING if statement.locks else Route.VOLATILE
    elif not (follower.has_redis and copy.manifest.tables):
        outcome = Route.UNMANAGED
    elif tables is None or tables.refusal:
        outcome = (tables and tables.refusal) or Route.MISS
    else:
        identity = identify("python", copy.session, sql, params)
        hit_reader = HitReader(follower, copy, token)
        outcome = (
            identity
            if isinstance(identity, Route)
            else (yield from entry_hit(hit_reader, tables.table_entries, sql, identity))
        )
    if isinstance(outcome, Result):
        follower.counters.hit()
        return [dict(zip(outcome.names, row, strict=True)) for row in outcome.rows]

    yield from follower.current()
    stores = isinstance(outcome, Vacancy)
    looks = (tables is None and outcome is Route.MISS) or bool(stores and tables and tables.is_partitioned)
    ask = partial(_ask, copy, statement, sql, params, looks, stores)
    # One that locks is committed, and may have been although the connection broke.
    answer = yield from borrow(ask, may_repeat=not statement.locks)
    if answer.tables:
        copy.plans.put(plan_key, answer.tables)
    if answer.tables and answer.tables != tables:
        outcome = answer.tables.refusal or Route.MISS
    elif isinstance(outcome, Vacancy):
        outcome = (yield from outcome.fill(answer.raw, answer.names)) if answer.is_storable else Route.TRANSACTION
    follower.counters.record(outcome, f"the query {plan_key[:8]}")
    return answer.rows


class _Answer(NamedTuple):
    raw: PGresult
    names: list[str]
    rows: list[Row]
    tables: Tables | None
    is_storable: bool


def _ask(
    copy: ManifestCopy,
    statement: Statement,
    sql: str,
    params: Params,
    looks: bool,
    stores: bool,
    connection: Connection,
) -> Steps[_Answer]:
    # Postgres refuses row locks in a read-only transaction. A write must meet that refusal.
    may_lock = statement.locks and not statement.writes
    yield Sql("BEGIN ISOLATION LEVEL READ COMMITTED" + ("" if may_lock else " READ ONLY"))
    try:
        raw: PGresult = yield Sql(sql, params)
        names = [(raw.fname(column) or b"").decode(connection.info.encoding) for column in range(raw.nfields)]
        rows = [dict(zip(names, row, strict=True)) for row in load_rows(raw, connection)]
        tables = None
        if looks:
            locked = yield from scalar(connection, _LOCKED)
            kinds = yield from scalar(connection, _KINDS, [locked])
            tables = tables_of(msgspec.json.decode(kinds or "{}", type=dict[int, str]), copy.manifest)
    except Exception:
        with suppress(psycopg.Error):
            yield Sql("ROLLBACK")
        raise
    # This connection of the pool may have other settings than the entry's key names, or lead to a standby.
    end = "COMMIT" if may_lock else "ROLLBACK"
    if not (stores or looks):
        yield Sql(end)
        return _Answer(raw, names, rows, None, False)
    is_alike = (yield from scalar(connection, f"{SHARED_SETTINGS}; {end}")) == copy.session.settings
    if is_alike:
        copy.session.prepare(connection, map(raw.ftype, range(raw.nfields)))
    return _Answer(raw, names, rows, tables if is_alike else None, is_alike)
