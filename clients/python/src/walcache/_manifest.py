"""The manifest, which the daemon keeps in Postgres."""

from typing import TypeAlias

import msgspec
from msgspec import Struct

from ._freshness import FreshKey
from ._keys import Pattern
from ._names import quote
from ._postgres import Link

FORMAT = 1

# Asking first spares an error, which would fill the server's log.
_IS_STANDBY = """
SELECT pg_is_in_recovery() FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = %s AND c.relname = 'marker' AND has_schema_privilege(n.oid, 'USAGE')
"""
_READ = """
SELECT CASE WHEN signature IS DISTINCT FROM %s THEN json_build_object(
    'signature', signature, 'format', format, 'settings', settings, 'salt', salt, 'marker', marker, 'tables', (
        SELECT coalesce(json_agg(t), '[]')
        FROM (SELECT name, version, xmin::text AS revision, definition FROM {schema}.tables) t)) END
FROM (
    SELECT m.format, m.settings, to_jsonb(m) ->> 'salt' AS salt, marker, concat_ws(' ', m.xmin, marker, (
        SELECT count(*) || ' ' || sum(xmin::text::bigint) FROM {schema}.tables), to_jsonb(m) ? 'salt') AS signature
    FROM {schema}.manifest m, (SELECT {marker} AS marker) b) m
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


class Options(Struct):
    exclude: list[str]
    columns: list[str] | None
    hash_key: bool
    lookups: list[str]
    max_staleness_ms: int | None = None


class Definition(Struct):
    options: Options
    shape: Shape
    requires: list[str] | None = None


class _Table(Struct):
    name: str
    version: int
    revision: str
    definition: Definition


class Settings(Struct):
    prefix: str
    max_staleness_ms: int
    wants: bool | None = None
    sharded: bool | None = None
    requires: list[str] | None = None


class _Header(Struct):
    signature: str
    format: int


class _Body(Struct):
    settings: Settings
    salt: str | None = None
    marker: str | None = None
    tables: list[_Table] = []


class CachedTable:
    """One table of the manifest."""

    def __init__(self, table: _Table, settings: Settings, marker: str | None) -> None:
        self.name, self.settings, self.marker = table.name, settings, marker
        self.version, self.revision = str(table.version), table.revision
        self.options, self.shape = table.definition.options, table.definition.shape
        requires = set(table.definition.requires or ())
        self.has_keyless_rows = "keyless_rows" in requires
        self.is_understood = not settings.requires and requires <= {"keyless_rows"}

    def accepts(self, fresh: FreshKey) -> bool:
        return fresh.version == self.version and fresh.epoch.marker == self.marker


class Manifest:
    """It lists nothing where walcache is not set up, or where its format is unknown."""

    def __init__(self, text: str | None = None, *, has_schema: bool = False) -> None:
        header = msgspec.json.decode(text, type=_Header) if text else _Header("", FORMAT)
        self.signature, self.format = header.signature, header.format
        self.is_installed = text is not None
        self.has_schema = has_schema or self.is_installed
        """An administrator's script makes the schema before any daemon writes the manifest."""
        body = msgspec.json.decode(text, type=_Body) if text and header.format == FORMAT else _Body(Settings("", 0))
        self.settings, self.marker = body.settings, body.marker
        self.salt = None if body.settings.requires else body.salt
        """None if no statement can be cached."""
        self.tables = {table.name: CachedTable(table, body.settings, body.marker) for table in body.tables}
        bounds_ms = [t.options.max_staleness_ms or t.settings.max_staleness_ms for t in self.tables.values()]
        self.lifetime = min([2000, *bounds_ms]) / 2000
        """For how many seconds a table read that no fresh key backs may go by it: well within every bound."""


async def read_manifest(schema: str, known: Manifest, link: Link) -> Manifest:
    """Gives `known` itself if nothing has changed."""
    (is_standby,) = await link.values(_IS_STANDBY, [schema])
    if not is_standby:
        return Manifest() if known.has_schema else known
    quoted = quote(schema).replace("%", "%%")
    # A standby refuses to read the marker.
    marker = "NULL::text" if is_standby == "t" else f"(SELECT marker FROM {quoted}.marker)"
    (text,) = await link.values(_READ.format(schema=quoted, marker=marker), [known.signature])
    return Manifest(text or None, has_schema=True) if text or not known.has_schema else known
