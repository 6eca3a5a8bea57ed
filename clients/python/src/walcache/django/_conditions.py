"""A queryset's `WHERE` as plain conditions, if Python can evaluate them exactly as Postgres would."""

import operator
from collections.abc import Callable
from datetime import date, datetime, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models.expressions import Col
from django.db.models.sql.where import AND, WhereNode

from .._relation import Relation
from .._session import oids

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "exact": operator.eq,
    "in": lambda value, values: value in values,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_STOCK_LOOKUPS = ("django.db.models.lookups", "django.db.models.fields.related_lookups")
TEXT = oids("text varchar")
_PYTHON_TYPES: dict[int, type] = {
    oid: kind
    for names, kind in [
        ("int2 int4 int8", int),
        ("text varchar", str),
        ("uuid", UUID),
        ("bool", bool),
        ("date", date),
        ("timestamptz", datetime),
        ("numeric", Decimal),
    ]
    for oid in oids(names)
}


class Uncertain(Exception):
    """Only Postgres can tell."""


class Condition(NamedTuple):
    column: str
    operator: str
    value: Any
    """A list for `in`, and a bool for `isnull`."""

    def holds(self, relation: Relation, loaded: object) -> bool:
        if self.operator == "isnull":
            return (loaded is None) is self.value
        return loaded is not None and _COMPARISONS[self.operator](plain(relation, self.column, loaded), self.value)


def plain(relation: Relation, column: str, value: Any) -> Any:
    """The value in the one Python type that compares as the column's does."""
    kind = _PYTHON_TYPES.get(relation.types[column])
    if kind is int and isinstance(value, int) and not isinstance(value, bool):
        return int(value)
    if kind is str and isinstance(value, str) and "\0" not in value and relation.columns[column].deterministic:
        return value.encode().decode()
    if kind is datetime and type(value) is datetime and value.utcoffset() is not None:
        return value.astimezone(timezone.utc)
    if kind is Decimal and type(value) is Decimal and not value.is_nan():
        return value
    if kind in (UUID, bool, date) and type(value) is kind:
        return value
    raise Uncertain


def conditions_of(node: WhereNode, alias: str, relation: Relation, database: Any) -> list[Condition]:
    if node.negated or (node.connector != AND and len(node.children) > 1):
        raise Uncertain
    conditions = []
    for child in node.children:
        if type(child) is WhereNode:
            conditions += conditions_of(child, alias, relation, database)
        else:
            conditions.append(_condition(child, alias, relation, database))
    return conditions


def _condition(lookup: Any, alias: str, relation: Relation, database: Any) -> Condition:
    kind = type(lookup)
    if kind.__module__ == "django.db.models.fields.tuple_lookups" and kind.__name__ == "TupleIn":
        lookup = _single_column_in(lookup)
    elif kind.__module__ not in _STOCK_LOOKUPS:
        raise Uncertain
    name, col, values = lookup.lookup_name, lookup.lhs, lookup.rhs
    if type(col) is not Col or col.alias != alias or col.target.column not in relation.columns:
        raise Uncertain
    column = col.target.column
    if name == "isnull" and type(values) is bool and relation.types[column] in _PYTHON_TYPES:
        return Condition(column, name, values)
    # Text is ordered by its collation.
    if name not in _COMPARISONS or (name not in ("exact", "in") and relation.types[column] in TEXT):
        raise Uncertain
    if name != "in":
        values = [values]
    elif not isinstance(values, list | tuple | set | frozenset):
        raise Uncertain
    if any(value is None or hasattr(value, "resolve_expression") or hasattr(value, "as_sql") for value in values):
        raise Uncertain
    _, params = lookup.get_db_prep_lookup(values if name == "in" else values[0], database)
    values = [plain(relation, column, param) for param in params]
    return Condition(column, name, values if name == "in" else values[0])


def _single_column_in(lookup: Any) -> Any:
    """Since Django 5.2, the prefetch of a foreign key asks for tuples of one column."""
    if len(getattr(lookup.lhs, "targets", ())) != 1 or not isinstance(lookup.rhs, list | tuple):
        raise Uncertain
    (col,) = lookup.lhs.get_cols()
    return col.target.get_lookup("in")(col, [value for (value,) in lookup.rhs if value is not None])
