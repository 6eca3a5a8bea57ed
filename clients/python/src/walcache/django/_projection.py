"""What a queryset selects, joins and sorts by. It is compiled once for each shape, which spares a hit the compiler."""

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import ForeignKey, JSONField, OneToOneField
from django.db.models.expressions import Col, OrderBy, Ref
from django.db.models.sql import Query
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import Join

from .._follower import ManifestCopy
from .._relation import Relation
from .._steps import Steps
from .._values import Decode, LoadField, Row, row_decoder
from ._conditions import Uncertain

# What `as_sql` leaves on a compiler for those who read its results.
_COMPILER_STATE = ("select", "klass_info", "annotation_col_map", "col_count", "has_extra_select")


class ForeignRow(NamedTuple):
    """A join from a foreign key to a primary key."""

    source: int
    """The position of the table with the foreign key. The queryset's own is 0, and the joins follow in order."""
    column: str
    relation: Relation
    is_required: bool


class Projection(NamedTuple):
    state: dict[str, Any]
    joins: list[ForeignRow]
    decoders: list[Decode]
    """For each table."""
    columns: list[tuple[int, str]]
    """Each with the position of its table."""
    pick: Callable[[Row], tuple[Any, ...]]
    """Gives the columns of a row, where there is no join."""
    order_by: tuple[tuple[str, str], ...]


def relation_of(copy: ManifestCopy, database: Any, table: str) -> Steps[Relation | None]:
    return copy.relation((database.ops.quote_name(table),))


def shape_of(query: Any) -> Hashable:
    """All that decides a projection. Raises for a query that does more than filter, sort and slice one model."""
    if (
        type(query) is not Query
        or query.annotations
        or query.extra
        or query.extra_tables
        or query.extra_order_by
        or query.distinct
        or query.group_by is not None
        or query.combinator
        or query._filtered_relations
        or not all(type(name) is str for name in query.order_by)
        or not all(type(col) is Col for col in query.select)
    ):
        raise Uncertain
    names, defer = query.deferred_loading
    return (
        query.model,
        query.default_cols,
        tuple([(col.alias, col.target.model, col.target.name) for col in query.select]),
        tuple(query.values_select),
        repr(getattr(query, "selected", None)),
        frozenset(names),
        defer,
        repr(query.select_related),
        tuple(query.order_by),
        query.default_ordering,
        query.standard_ordering,
        tuple([(alias, _edge(join), query.alias_refcount[alias] > 0) for alias, join in query.alias_map.items()]),
    )


def _edge(join: Any) -> Hashable:
    return (join.parent_alias, join.join_type, id(join.join_field)) if join.parent_alias else join.table_name


def project(copy: ManifestCopy, original: Any, base: Relation) -> Steps[Projection]:
    query, database = original.query.clone(), original.connection
    compiler = query.get_compiler(connection=database)
    extra_select, ordering, _ = compiler.pre_sql_setup()
    aliases = [alias for alias in query.alias_map if query.alias_refcount[alias]]
    if extra_select or aliases[0] != query.model._meta.db_table:
        raise Uncertain
    relations, joins = [base], []
    loaders: list[dict[str, LoadField]] = [{} for _ in aliases]
    for join in map(query.alias_map.get, aliases[1:]):
        if type(join) is not Join or type(join.join_field) not in (ForeignKey, OneToOneField):
            raise Uncertain
        field, source = join.join_field, aliases.index(join.parent_alias)
        target = yield from relation_of(copy, database, join.table_name)
        if not (target and target.table_entry) or target.refusal:
            raise Uncertain
        if target.table_entry.shape.primary_key != [field.target_field.column] or not field.db_constraint:
            raise Uncertain
        loaders[source][field.column] = _loader(relations[source], field)
        joins.append(ForeignRow(source, field.column, target, join.join_type == INNER))
        relations.append(target)
    columns = []
    for col, (sql, params), _ in compiler.select:
        # A field can wrap its column in SQL of its own.
        if type(col) is not Col or params or sql != Col.as_sql(col, compiler, database)[0]:
            raise Uncertain
        position = aliases.index(col.alias)
        loaders[position][col.target.column] = _loader(relations[position], col.target)
        columns.append((position, col.target.column))
    names = [name for _, name in columns]
    converters = compiler.get_converters([col for col, _, _ in compiler.select])
    return Projection(
        state={name: getattr(compiler, name) for name in _COMPILER_STATE} | {"get_converters": lambda _: converters},
        joins=joins,
        decoders=[row_decoder(relation.plain, needed) for relation, needed in zip(relations, loaders, strict=True)],
        columns=columns,
        pick=itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],),
        order_by=tuple(_sort_key(expression, aliases[0], base) for expression, _ in ordering),
    )


def _loader(relation: Relation, field: Any) -> LoadField:
    if field.column not in relation.loaders:
        raise Uncertain
    load = relation.loaders[field.column]
    if getattr(type(field), "from_db_value", None) is JSONField.from_db_value and field.decoder is None:
        # The row cannot tell JSON's null from SQL's, but this field makes None of both.
        return lambda raw: None if bytes(raw) == b"null" else load(raw)
    return load


def _sort_key(expression: Any, alias: str, relation: Relation) -> tuple[str, str]:
    if type(expression) is not OrderBy or expression.nulls_first or expression.nulls_last:
        raise Uncertain
    col = expression.expression.source if isinstance(expression.expression, Ref) else expression.expression
    if type(col) is not Col or col.alias != alias or col.target.column not in relation.columns:
        raise Uncertain
    return col.target.column, "desc" if expression.descending else "asc"
