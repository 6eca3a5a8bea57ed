"""The SQL that reads a table from Postgres. Values are only ever its parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from ._catalog import Index, Term
from ._keys import Parts, key_parts
from ._names import quote
from ._postgres import Link
from ._relation import Relation
from ._values import Row


class ListSpec(NamedTuple):
    where: Mapping[str, object]
    order_by: Sequence[str]
    limit: int | None
    offset: int


def load_rows(result: PGresult, link: Link) -> list[tuple[Any, ...]]:
    """What a cursor on this connection would fetch."""
    transformer = Transformer(link.connection)
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, tuple)


async def by_index(relation: Relation, index: Index, keys: Sequence[Parts], link: Link) -> list[Row | None]:
    # Unpacking an array would double what one key costs Postgres.
    if len(keys) == 1:
        found = load_rows(await link.execute(_matching(relation, index, ["%s"] * len(index.terms)), keys[0]), link)
        return [dict(zip(relation.columns, found[0], strict=True)) if found else None]
    matching = _matching(relation, index, [f"k.p{position}" for position in range(len(index.terms))])
    arrays = ", ".join("%s::text[]" for _ in index.terms)
    parts = ", ".join(f"p{position}" for position in range(len(index.terms)))
    text = f"SELECT k.n, f.* FROM unnest({arrays}) WITH ORDINALITY k ({parts}, n), LATERAL ({matching}) f"
    result = await link.execute(text, [list(values) for values in zip(*keys, strict=True)])
    rows: list[Row | None] = [None] * len(keys)
    for number, *values in load_rows(result, link):
        rows[int(number) - 1] = dict(zip(relation.columns, values, strict=True))
    return rows


def _matching(relation: Relation, index: Index, given: Sequence[str]) -> str:
    conditions = [
        _literal(f"({term.sql}) OPERATOR({term.operators}.=) ") + _term_value(relation, term, value)
        for term, value in zip(index.terms, given, strict=True)
    ]
    if index.predicate:
        conditions.append(_literal(f"({index.predicate})"))
    return f"{_literal(_select(relation))} WHERE {' AND '.join(conditions)}"


def list_sql(relation: Relation, spec: ListSpec) -> tuple[str, list[object]]:
    where, order_by, limit, offset = spec
    for name, number in ("limit", 0 if limit is None else limit), ("offset", offset):
        if type(number) is not int or number < 0:
            raise ValueError(f"{name} must be a whole number, and not negative")
    if any(isinstance(value, tuple) for value in where.values()):
        raise TypeError("a condition takes one value or None: use query() for anything else")
    conditions, order = [], []
    for column, value in where.items():
        type_name = _literal(relation.layout.data_type(relation.type_of(column)).sql)
        conditions.append(_literal(f"t.{quote(column)}") + (" IS NULL" if value is None else f" = %s::{type_name}"))
    for name in [order_by] if isinstance(order_by, str) else order_by:
        relation.type_of(column := name.removeprefix("-"))
        order.append(f"t.{quote(column)}" + " DESC" * (column != name))
    order += [f"t.{term.sql}" for term in relation.index(None).terms]
    text = f"{_literal(_select(relation))} WHERE {' AND '.join(conditions) or 'true'}"
    values = [key_parts(value)[0] for value in where.values() if value is not None]
    text += f" ORDER BY {_literal(', '.join(order))}"
    window = [] if limit is None and not offset else [limit, offset]
    return text + " LIMIT %s OFFSET %s" * bool(window), [*values, *window]


def _select(relation: Relation) -> str:
    columns = ", ".join(f"t.{quote(name)}" for name in relation.columns)
    return f"SELECT {columns} FROM {quote(relation.layout.schema)}.{quote(relation.layout.name)} t"


def _term_value(relation: Relation, term: Term, text: str) -> str:
    layout = relation.layout
    type_oid = next((column.type_oid for column in layout.columns if column.number == term.number), term.type_oid)
    # The base type has no length and no constraint, so the cast neither cuts nor checks.
    type_name = layout.data_type(layout.base_type(type_oid)).sql
    value = f"{text}::{_literal(type_name)}"
    value = f"({value} COLLATE {_literal(term.collation)})" if term.collation else value
    folds = type_name == "pg_catalog.text" and term.sql.startswith(("lower(", "upper("))
    return term.sql[:5] + f"({value})" if folds else value


def _literal(sql: str) -> str:
    """Keeps psycopg from taking a name's `%` for a placeholder."""
    return sql.replace("%", "%%")
