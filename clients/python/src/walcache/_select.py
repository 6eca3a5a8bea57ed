"""The SQL that reads a table from Postgres. Values are only ever its parameters."""

from collections.abc import Sequence
from typing import Any

from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from ._catalog import Index, Term
from ._keys import ListSpec, Parts
from ._names import quote
from ._relation import Relation
from ._steps import Connection, Sql, Steps
from ._values import Row


def load_rows(result: PGresult, connection: Connection) -> list[tuple[Any, ...]]:
    """What a cursor on this connection would fetch."""
    transformer = Transformer(connection)
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, tuple)


def by_index(
    relation: Relation, index: Index, keys: Sequence[Parts], connection: Connection
) -> Steps[list[Row | None]]:
    conditions = [
        f"({term.sql}) OPERATOR({term.operators}.=) {_term_value(relation, term, f'k.p{position}')}"
        for position, term in enumerate(index.terms)
    ]
    if index.predicate:
        conditions.append(f"({index.predicate})")
    found = _literal(f"{_select(relation)} WHERE {' AND '.join(conditions)}")
    arrays = ", ".join("%s::text[]" for _ in index.terms)
    parts = ", ".join(f"p{position}" for position in range(len(index.terms)))
    text = f"SELECT k.n, f.* FROM unnest({arrays}) WITH ORDINALITY k ({parts}, n), LATERAL ({found}) f"
    result = yield Sql(text, [list(values) for values in zip(*keys, strict=True)])
    rows: list[Row | None] = [None] * len(keys)
    for number, *values in load_rows(result, connection):
        rows[int(number) - 1] = dict(zip(relation.columns, values, strict=True))
    return rows


def by_list(relation: Relation, spec: ListSpec, connection: Connection) -> Steps[list[Row]]:
    conditions = ["true"]
    for column, value in spec.where.items():
        type_name = _literal(relation.layout.data_type(relation.type_of(column)).sql)
        conditions.append(_literal(f"t.{quote(column)}") + (" IS NULL" if value is None else f" = %s::{type_name}"))
    order = [f"t.{quote(column)} {direction}" for column, direction in spec.order_by]
    order += [f"t.{term.sql}" for term in relation.index(None).terms]
    text = (
        f"{_literal(_select(relation))} WHERE {' AND '.join(conditions)} "
        f"ORDER BY {_literal(', '.join(order))} LIMIT %s OFFSET %s"
    )
    values = [value for value in spec.where.values() if value is not None]
    result = yield Sql(text, [*values, spec.limit, spec.offset])
    return [dict(zip(relation.columns, row, strict=True)) for row in load_rows(result, connection)]


def _select(relation: Relation) -> str:
    columns = ", ".join(f"t.{quote(name)}" for name in relation.columns)
    return f"SELECT {columns} FROM {quote(relation.layout.schema)}.{quote(relation.layout.name)} t"


def _term_value(relation: Relation, term: Term, text: str) -> str:
    layout = relation.layout
    type_oid = next((column.type_oid for column in layout.columns if column.number == term.number), term.type_oid)
    # The base type has no length and no constraint, so the cast neither cuts nor checks.
    type_name = layout.data_type(layout.base_type(type_oid)).sql
    value = f"({text}::{type_name} COLLATE {term.collation})" if term.collation else f"{text}::{type_name}"
    folds = type_name == "pg_catalog.text" and term.sql.startswith(("lower(", "upper("))
    return term.sql[:5] + f"({value})" if folds else value


def _literal(sql: str) -> str:
    """Keeps psycopg from taking a name's `%` for a placeholder."""
    return sql.replace("%", "%%")
