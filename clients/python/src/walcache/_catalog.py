"""A table as Postgres's catalog has it now, and the settings under which its values are written out."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from ._postgres import Link

_LAYOUT = """
WITH RECURSIVE target AS (
    SELECT c.oid, n.nspname, c.relname
    FROM unnest(%s::text[]) WITH ORDINALITY k (name, rank)
    JOIN pg_class c ON c.oid = to_regclass(k.name) JOIN pg_namespace n ON n.oid = c.relnamespace
    ORDER BY k.rank LIMIT 1
), attribute AS (
    SELECT * FROM pg_attribute WHERE attrelid = (SELECT oid FROM target) AND attnum > 0 AND NOT attisdropped
), index AS (
    SELECT * FROM pg_index WHERE indrelid = (SELECT oid FROM target) AND indisunique AND indisvalid
), reached (oids, depth) AS (
    SELECT ARRAY(SELECT atttypid FROM attribute UNION
        SELECT atttypid FROM pg_attribute WHERE attrelid = ANY (ARRAY(SELECT indexrelid FROM index))), 0
    UNION ALL
    SELECT ARRAY(
        SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type WHERE oid = ANY (oids)
        UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = ANY (oids) OR rngmultitypid = ANY (oids)
    ), depth + 1 FROM reached WHERE oids <> '{}'
)
SELECT json_build_object(
    'oid', oid::bigint, 'schema', nspname, 'name', relname, 'row_security', row_security_active(oid),
    'output', json_build_object(
        'encoding', current_setting('client_encoding'), 'time_zone', current_setting('TimeZone'),
        'date_style', current_setting('DateStyle'), 'interval_style', current_setting('IntervalStyle'),
        'bytea_output', current_setting('bytea_output'), 'float_digits', current_setting('extra_float_digits')::int,
        'monetary', current_setting('lc_monetary')),
    'columns', ARRAY(
        SELECT json_build_object('name', attname, 'number', attnum, 'type_oid', atttypid::bigint,
            'not_null', attnotnull AND NOT EXISTS (SELECT FROM pg_constraint
                WHERE conrelid = attrelid AND contype = 'n' AND NOT convalidated AND conkey = ARRAY[attnum]),
            'readable', has_column_privilege(attrelid, attnum, 'SELECT'),
            'deterministic', coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), true))
        FROM attribute ORDER BY attnum),
    'types', (
        SELECT json_object_agg(t.oid::bigint, json_build_object(
            'sql', format('%%s.%%I', t.typnamespace::regnamespace, t.typname), 'base', t.typbasetype::bigint,
            'inner', coalesce((SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)),
                CASE WHEN t.typcategory = 'A' THEN t.typelem ELSE 0 END)::bigint))
        FROM pg_type t WHERE t.oid = ANY (ARRAY(SELECT unnest(oids) FROM reached))),
    'indexes', ARRAY(
        SELECT json_build_object(
            'name', (SELECT relname FROM pg_class WHERE oid = indexrelid), 'primary', indisprimary,
            'predicate', pg_get_expr(indpred, indrelid),
            'depends_on', ARRAY(SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass
                AND objid = indexrelid AND refobjid = indrelid AND refobjsubid > 0),
            'terms', ARRAY(
                SELECT json_build_object('number', indkey[a.attnum - 1], 'type_oid', a.atttypid::bigint,
                    'sql', pg_get_indexdef(indexrelid, a.attnum, false),
                    'collation', nullif(indcollation[a.attnum - 1], 0)::regcollation::text,
                    'operators', (SELECT opcnamespace::regnamespace::text FROM pg_opclass
                        WHERE oid = indclass[a.attnum - 1]))
                FROM pg_attribute a WHERE a.attrelid = indexrelid AND a.attnum <= indnkeyatts ORDER BY a.attnum))
        FROM index ORDER BY indexrelid))
FROM target
"""


class OutputSettings(Struct):
    encoding: str
    time_zone: str
    date_style: str
    interval_style: str
    bytea_output: str
    float_digits: int
    monetary: str


class DataType(Struct):
    sql: str
    base: int
    """What a domain is over, or 0."""
    inner: int
    """What an array or a range holds, or 0."""


class Attribute(Struct):
    name: str
    number: int
    type_oid: int
    not_null: bool
    readable: bool
    deterministic: bool


class Term(Struct):
    number: int
    """The column, or 0 for an expression."""
    type_oid: int
    sql: str
    collation: str | None
    operators: str
    """The schema of its `=`."""


class Index(Struct):
    name: str
    primary: bool
    predicate: str | None
    depends_on: list[int]
    terms: list[Term]

    def columns(self) -> set[int]:
        return {*self.depends_on, *(term.number for term in self.terms)} - {0}


class Layout(Struct):
    oid: int
    schema: str
    name: str
    row_security: bool
    """A policy applies to the reader's role."""
    output: OutputSettings
    columns: list[Attribute]
    types: dict[int, DataType] | None
    indexes: list[Index]

    def base_type(self, oid: int) -> int:
        """The type that Postgres tells a driver: for a domain, the one beneath it."""
        base = self.data_type(oid).base
        return self.base_type(base) if base else oid

    def innermost_type(self, oid: int) -> int:
        found = self.data_type(oid)
        return self.innermost_type(found.base or found.inner) if found.base or found.inner else oid

    def data_type(self, oid: int) -> DataType:
        return (self.types or {})[oid]

    def lookup(self, name: str) -> Index | None:
        """The unique index of that name, or else the one on that column alone."""
        named = [index for index in self.indexes if index.name == name]
        numbers = {column.number for column in self.columns if column.name == name}
        on_column = [i for i in self.indexes if len(i.terms) == 1 and numbers and _keyed_on(i) == numbers]
        on_column.sort(key=lambda index: (index.predicate is not None, not index.terms[0].number, index.name))
        return next(iter(named + on_column), None)


def _keyed_on(index: Index) -> set[int]:
    return {index.terms[0].number} if index.terms[0].number else index.columns()


async def read_layout(candidates: Sequence[str], link: Link, tries: int = 3) -> Layout | None:
    """The first of these SQL names that exists."""
    (text,) = await link.values(_LAYOUT, [list(candidates)])
    try:
        return msgspec.json.decode(text, type=Layout) if text else None
    except msgspec.ValidationError:
        # The query waits for a migration's lock, and then gives nulls for what that has dropped.
        if tries > 1:
            return await read_layout(candidates, link, tries - 1)
        raise
