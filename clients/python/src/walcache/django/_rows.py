"""Answers a simple queryset from cached rows: by primary key, by a lookup or as a list, and then its foreign keys."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import product
from math import prod
from typing import Any, NamedTuple

from .._hit import Found, HitReader
from .._keys import MAX_MEMBERS, ListSpec, Parts
from .._lists import ListMiss, list_hit
from .._manifest import TableEntry
from .._relation import Relation
from .._spelling import spell, spell_key
from .._stats import Route
from .._steps import Steps
from .._values import Row, split_row
from .._wants import want_list, want_rows
from ._conditions import TEXT, Condition, Uncertain, plain
from ._projection import Projection


class Missed(NamedTuple):
    """Why the ORM must run its query, and what to want once it has."""

    route: Route
    table_entry: TableEntry
    lookup: str | None = None
    found: dict[Parts, Found] | None = None
    spec: ListSpec | None = None

    def want(self, row_count: int) -> Steps[Route]:
        if self.spec and self.spec.offset + row_count > MAX_MEMBERS:
            return Route.TOO_LARGE
        if self.spec:
            yield from want_list(self.table_entry, self.spec)
        elif self.found and (row_count or not self.lookup):
            yield from want_rows(self.table_entry, self.lookup, self.found)
        return self.route


def read_rows(
    hit_reader: HitReader,
    relation: Relation,
    projection: Projection,
    conditions: list[Condition],
    low: int,
    high: int | None,
) -> Steps[list[tuple[Any, ...]] | Missed]:
    """Raises if the answer is uncertain, or cannot be rebuilt from the rows."""
    table_entry = relation.table_entry
    assert table_entry
    lookup, keys = _unique_keys(relation, table_entry, conditions)
    if keys is None:
        spec = _list_spec(conditions, projection, low, high)
        members = yield from list_hit(hit_reader, table_entry, spec)
        if isinstance(members, ListMiss):
            return Missed(members.route, table_entry, spec=spec if members.is_wanted else None)
    else:
        if len(keys) > 1 and projection.order_by:
            keys = _in_order(relation, table_entry, lookup, keys, projection.order_by)
        found = yield from (
            hit_reader.lookups(table_entry, lookup, keys) if lookup else hit_reader.rows(table_entry, keys)
        )
        if missed := _missed(table_entry, lookup, found):
            return missed
        members = [row for key in keys if isinstance(row := found[key], bytes)]
        # A row that was found by its primary key alone meets the one condition.
        if lookup or len(conditions) > 1:
            members = [row for row in members if _meets(relation, conditions, row)]
        members = members[low:high]
    rows = list(map(projection.decoders[0], members))
    if not projection.joins:
        return list(map(projection.pick, rows))
    return (yield from _join(hit_reader, projection, rows))


def _meets(relation: Relation, conditions: list[Condition], row: bytes) -> bool:
    fields = split_row(row)
    return all(c.holds(relation, relation.loaders[c.column](fields[c.column])) for c in conditions)


def _join(hit_reader: HitReader, projection: Projection, rows: list[Row]) -> Steps[list[tuple[Any, ...]] | Missed]:
    tables: list[Sequence[Row | None]] = [rows]
    for join, decode in zip(projection.joins, projection.decoders[1:], strict=True):
        table_entry = join.relation.table_entry
        assert table_entry
        (target,) = table_entry.shape.primary_key
        values = [row and row[join.column] for row in tables[join.source]]
        keys = [None if value is None else (spell(plain(join.relation, target, value)),) for value in values]
        found = yield from hit_reader.rows(table_entry, list({key: None for key in keys if key}))
        if missed := _missed(table_entry, None, found):
            return missed
        present = {key: row for key, row in found.items() if isinstance(row, bytes)}
        # Postgres would leave such a row out, before the limit. Or the two rows are from different moments.
        if len(present) < len(found) or (join.is_required and None in keys):
            raise Uncertain
        # A row that is joined twice is decoded twice, so that no two objects share a list.
        tables.append([decode(present[key]) if key else None for key in keys])
    return [
        tuple([None if (row := joined[position]) is None else row[name] for position, name in projection.columns])
        for joined in zip(*tables, strict=True)
    ]


def _missed(table_entry: TableEntry, lookup: str | None, found: dict[Parts, Found]) -> Missed | None:
    for outcome in found.values():
        if isinstance(outcome, Route):
            return Missed(outcome, table_entry, lookup, found)
    return None


def _unique_keys(
    relation: Relation, table_entry: TableEntry, conditions: list[Condition]
) -> tuple[str | None, list[Parts] | None]:
    """The primary keys, or else a lookup's values, to which the conditions confine the rows."""
    allowed = {
        c.column: [c.value] if c.operator == "exact" else c.value for c in conditions if c.operator in ("exact", "in")
    }
    lookup, columns = None, table_entry.shape.primary_key
    if not all(column in allowed for column in columns):
        lookup = next((column for column in allowed if column in relation.plain_lookups), None)
        if lookup is None:
            return None, None
        columns = [lookup]
    choices = [sorted(set(allowed[column])) for column in columns]
    # `1.0` and `1.00` are one value with two spellings.
    if prod(map(len, choices)) > MAX_MEMBERS or any(values and type(values[0]) is Decimal for values in choices):
        raise Uncertain
    return lookup, list(map(spell_key, product(*choices)))


def _in_order(
    relation: Relation,
    table_entry: TableEntry,
    lookup: str | None,
    keys: list[Parts],
    order_by: Sequence[tuple[str, str]],
) -> list[Parts]:
    """The keys come sorted as Python sorts them, which for all but text is as Postgres does."""
    column, direction = order_by[0]
    if ([lookup] if lookup else table_entry.shape.primary_key) != [column] or relation.types[column] in TEXT:
        raise Uncertain
    return keys if direction == "asc" else keys[::-1]


def _list_spec(conditions: list[Condition], projection: Projection, low: int, high: int | None) -> ListSpec:
    where: dict[str, str | None] = {}
    for column, operator, value in conditions:
        if column in where or type(value) is Decimal or not (operator == "exact" or (operator == "isnull" and value)):
            raise Uncertain
        where[column] = spell_key(value)[0] if operator == "exact" else None
    return ListSpec(where, projection.order_by, None if high is None else high - low, low)
