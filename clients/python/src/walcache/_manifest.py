"""The manifest, which the daemon keeps in Postgres."""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from ._freshness import Expected
from ._keys import Pattern
from ._names import quote
from ._steps import Connection, Steps, scalar

FORMAT = 1

# Asking first spares an error, which would fill the server's log. A standby cannot read the marker.
_INSTALLED = """
SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = %s AND c.relname = 'marker' AND NOT pg_is_in_recovery() AND has_schema_privilege(n.oid, 'USAGE')
"""
_READ = """
SELECT CASE WHEN signature IS DISTINCT FROM %s THEN json_build_object(
    'signature', signature, 'format', format, 'settings', settings, 'marker', marker, 'tables', (
        SELECT coalesce(json_agg(t), '[]')
        FROM (SELECT name, version, xmin::text AS revision, definition FROM {schema}.tables) t)) END
FROM (
    SELECT m.format, m.settings, b.marker, concat_ws(' ', m.xmin, b.marker, (
        SELECT count(*) || ' ' || sum(xmin::text::bigint) FROM {schema}.tables)) AS signature
    FROM {schema}.manifest m LEFT JOIN {schema}.marker b ON true) m
"""


class ArrayOf(Struct):
    element: "Form"
    delimiter: int


class ArrayForm(Struct):
    array: ArrayOf | None = None


Form: TypeAlias = str | ArrayForm


class Column(Struct):
    name: str
    number: int
    type_oid: int
    form: Form
    cached: bool


class Shape(Struct):
    oid: int
    columns: list[Column]
    primary_key: list[str]
    pattern: Pattern
    members: dict[int, msgspec.Raw]


class Options(Struct):
    ttl_ms: int
    exclude: list[str]
    columns: list[str] | None
    hash_key: bool
    lookups: list[str]
    lists: list[list[str]] | None = None
    max_staleness_ms: int | None = None


class Definition(Struct):
    options: Options
    shape: Shape
    row_security: bool | None = None
    requires: list[str] | None = None


class Entry(Struct):
    name: str
    version: int
    revision: str
    definition: Definition


class Settings(Struct):
    prefix: str
    max_staleness_ms: int
    max_row_size: int
    wants: bool | None = None
    sharded: bool | None = None
    requires: list[str] | None = None


class _Header(Struct):
    signature: str
    format: int


class _Body(Struct):
    settings: Settings
    marker: str | None
    tables: list[Entry]


class TableEntry:
    """One table of the manifest."""

    def __init__(self, entry: Entry, settings: Settings, marker: str | None) -> None:
        self.name, self.version, self.settings = entry.name, entry.version, settings
        self.options, self.shape = entry.definition.options, entry.definition.shape
        self.is_understood = not (settings.requires or entry.definition.requires)
        self.fresh_key = f"{settings.prefix}:~fresh:{entry.name}"
        self.expected = Expected(
            version=str(entry.version).encode(),
            marker=marker.encode() if marker else None,
            revision=entry.revision.encode(),
            has_own_bound=self.options.max_staleness_ms is not None,
        )
        hidden = {column.name for column in self.shape.columns if not column.cached}
        # With either setting, a column that a migration has just added may be one to hide.
        may_hide = hidden or self.options.exclude or self.options.columns is not None
        self.is_restricted = bool(may_hide or self.options.hash_key or entry.definition.row_security)
        self.has_secret_key = self.options.hash_key and not hidden.isdisjoint(self.shape.primary_key)


class Manifest:
    """It lists nothing where walcache is not set up, or where its format is unknown."""

    def __init__(self, text: str | None = None) -> None:
        header = msgspec.json.decode(text, type=_Header) if text else _Header("", FORMAT)
        self.signature, self.format = header.signature, header.format
        self.tables: dict[str, TableEntry] = {}
        bounds_ms = [2000]
        if text and header.format == FORMAT:
            body = msgspec.json.decode(text, type=_Body)
            self.tables = {entry.name: TableEntry(entry, body.settings, body.marker) for entry in body.tables}
            bounds_ms += [t.options.max_staleness_ms or t.settings.max_staleness_ms for t in self.tables.values()]
        self.lifetime = min(bounds_ms) / 2000
        """For how many seconds reads from Postgres may go by it: well within every bound, and one at most."""


def is_installed(schema: str, connection: Connection) -> Steps[bool]:
    return (yield from scalar(connection, f"SELECT EXISTS ({_INSTALLED})", [schema])) == "t"


def read_manifest(schema: str, known: Manifest, connection: Connection) -> Steps[Manifest]:
    """Gives `known` itself if nothing has changed."""
    if not (yield from is_installed(schema, connection)):
        return Manifest() if known.signature else known
    text = yield from scalar(connection, _READ.format(schema=quote(schema).replace("%", "%%")), [known.signature])
    return Manifest(text) if text else known
